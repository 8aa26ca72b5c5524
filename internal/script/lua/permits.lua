-- What a semaphore tells a caller that it refuses. None of it reads all the holders, which may be a thousand.

-- The longest TTL among the holders that expire at this time, as a permit's holder does with its mark.
local ttls_by_expiry = {}
local function ttl_of_those_until(holders, expiry)
  if MAX_TTL == '0' or not expiry then
    return 0
  end
  local name = expiry .. holders
  ttls_by_expiry[name] = ttls_by_expiry[name] or longest_ttl_of(call('ZRANGE', holders, expiry, expiry, 'BYSCORE'))
  return ttls_by_expiry[name]
end

local OFFERS = 4 -- free permits for each caller, so that those of different clients seldom choose the same

-- Deals free permits to lists, as long as there are any. Each starts with 0 if it may lack some that its caller could have.
local function deal(lists, lock, holders, mode, start)
  local permits, room, dealt = capacity_of(mode), room_among(lock, holders, mode), 0
  for i = start + 1, start + permits do
    if dealt >= math.min(room, OFFERS * #lists) then
      break
    elseif not call('ZSCORE', holders, '#' .. i % permits) then
      local list = lists[dealt % #lists + 1]
      list[#list + 1], dealt = i % permits, dealt + 1
    end
  end
  for _, list in ipairs(lists) do
    list[1] = (#list == 1 or #list > room) and 1 or 0
  end
end

-- Returns a list that will have some free permits once the batch has run. No two lists of a batch have the same one,
-- so a crowd's next tries do not collide, and those for whom none is left go into the line.
local lists_by_key = {}
local function free_permits(lock, holders, mode, start)
  local lists = lists_by_key[holders] or {}
  if #lists == 0 then
    lists_by_key[holders], afterwards = lists, afterwards or {}
    afterwards[holders] = function() deal(lists, lock, holders, mode, start) end
  end
  lists[#lists + 1] = { 0 }
  return lists[#lists]
end

