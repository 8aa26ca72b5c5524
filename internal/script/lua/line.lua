-- A line is a sorted set whose scores are all 0, so that it sorts by member. A member is a ticket
-- (16 digits of arrival time, 16 of client id), 13 digits that say when the place lapses, and the
-- mode that the waiter wants. Safety never depends on a line: without TIME, there is none.

local READERS = 'readers'
local LONGEST_PLACE = 30000 -- in milliseconds; a place that claims more was taken by another clock

local function has_clock()
  return clock ~= nil or (pcall(now))
end

local function is_live(place)
  local lapse = string.find(place, '^%d+') and tonumber(string.sub(place, 33, 45))
  return lapse and lapse > now() and lapse <= now() + LONGEST_PLACE
end

-- The ticket and mode at a rank of the line, once lapsed places there are dropped.
local function waiter_at(line, rank)
  while true do
    local place = call('ZRANGE', line, rank, rank)[1]
    if not place then
      return nil
    elseif is_live(place) then
      return string.sub(place, 1, 32), string.sub(place, 46)
    end
    call('ZREM', line, place)
  end
end

-- Whether an earlier waiter must go first. No ticket is later than all. Readers pass readers.
function must_yield(line, ticket, mode)
  if not (contended and has_clock()) then
    return false
  end
  for rank = 0, math.huge do
    local other, wants = waiter_at(line, rank)
    if not other or (ticket ~= '' and other >= ticket) then
      return false
    elseif mode ~= READERS or wants ~= READERS then
      return true
    end
  end
end

local function permits_of(mode)
  return tonumber(string.match(mode, '%d+'))
end

-- Whether the lock could take one more holder of this mode.
local function has_room(lock, holders, mode)
  local found = corrected_occupant(lock, holders)
  if not found then
    return true
  elseif mode == '' or found ~= stem .. mode then
    return false
  elseif mode == READERS then
    return true
  end
  call('ZREMRANGEBYSCORE', holders, '-inf', now())
  return call('ZCARD', holders) / 2 < permits_of(mode)
end

-- Tells the head of the line that it may enter. A roll-back passes its own ticket as the sender:
-- waking itself would make a loop. Without holders, the caller knows that the lock key is free.
function wake_head(line, sender, lock, holders)
  if not (contended and has_clock()) then
    return
  end
  local ticket, mode = waiter_at(line, 0)
  if ticket and ticket ~= sender and (not holders or has_room(lock, holders, mode)) then
    -- A refused PUBLISH must not fail a release that has already happened.
    redis.pcall('PUBLISH', stem .. 'wake:' .. string.sub(ticket, 17), ticket)
  end
end

-- Removes a ticket's places, as far as they sort before the given one.
local function drop_places(line, ticket, before)
  return call('ZREMRANGEBYLEX', line, '[' .. ticket, '(' .. before)
end

-- Peek: says whether an acquire would be granted now.
function ops.K(line, k, a)
  local ticket, mode = ARGV[a], ARGV[a + 1]
  return has_room(KEYS[k], KEYS[k + 1], mode) and not must_yield(line, ticket, mode) and YES or NO
end

-- Join: takes or keeps a place, and then peeks.
function ops.J(line, k, a)
  local ticket, mode, lapse = unpack(ARGV, a, a + 2)
  if has_clock() then
    -- ZADD comes first, because a server that is out of memory refuses only a script's first write.
    local place = ticket .. string.format('%013.0f', now() + lapse) .. mode
    call('ZADD', line, 0, place)
    drop_places(line, ticket, place)
    prolong(line, lapse)
    contended = true
  end
  return ops.K(line, k, a)
end

-- Leave: gives up a place, and passes the turn on.
function ops.L(line, k, a)
  local ticket = ARGV[a]
  if contended and drop_places(line, ticket, ticket .. '~') > 0 then
    wake_head(line, ticket, KEYS[k], KEYS[k + 1])
  end
  return YES
end
