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

local OFFERS = 4 -- free permits for each caller, so that few choose the same

-- Returns a list that will have some free permits once the batch has run. It starts with 1 if it has all of
-- them, and otherwise with 0. All refusals of a batch share it: one for each would make a crowd's batch quadratic.
local offers = {}
local function free_permits(holders, mode, start)
  local offer = offers[holders] or { list = { 0 }, wanted = 0 }
  offer.wanted = offer.wanted + OFFERS
  if not offers[holders] then
    offers[holders], afterwards = offer, afterwards or {}
    afterwards[holders] = function()
      local list, permits, room = offer.list, capacity_of(mode), room_among(holders, mode)
      for i = 1, permits do
        if #list > math.min(offer.wanted, room) then
          break
        elseif not call('ZSCORE', holders, '#' .. (start + i) % permits) then
          list[#list + 1] = (start + i) % permits
        end
      end
      list[1] = offer.wanted >= room and 1 or 0
    end
  end
  return offer.list
end

