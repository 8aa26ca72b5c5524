-- A line is a sorted set whose scores are all 0, so that it sorts by member. A member is a place: a ticket
-- (16 digits of arrival time, 16 of client id), 13 digits that say when the place lapses, and the
-- mode that the waiter wants. Safety never depends on a line: without TIME, there is none.

local USUAL_PLACE = 1200 -- in milliseconds, as in waitq; a client with many waiters polls less often, and takes longer places
local LONGEST_PLACE = 30000 -- in milliseconds; a place that claims more was taken by another clock

local function new_place(ticket, millis, mode)
  return ticket .. string.format('%013.0f', now() + millis) .. mode
end

local function time_left(place)
  return (string.find(place, '^%d+') and tonumber(string.sub(place, 33, 45)) or 0) - now()
end

local function is_live(place)
  local left = time_left(place)
  return left > 0 and left <= LONGEST_PLACE
end

-- The ticket, mode and place at a rank of the line, once lapsed places there are dropped, and how many those were.
local function waiter_at(line, rank)
  for dropped = 0, math.huge do
    local place = call('ZRANGE', line, rank, rank)[1]
    if not place then
      return nil
    elseif is_live(place) then
      return string.sub(place, 1, 32), string.sub(place, 46), place, dropped
    end
    call('ZREM', line, place)
  end
end

-- Takes a place, instead of the one that the ticket had.
local function take_place(line, ticket, millis, mode)
  -- ZADD comes first, because a server that is out of memory refuses only a script's first write.
  local place = new_place(ticket, millis, mode)
  if call('ZADD', line, 0, place) == 1 and call('ZREMRANGEBYLEX', line, '[' .. ticket, '(' .. place) == 0 then
    call('ZREMRANGEBYLEX', line, '(' .. place, '(' .. ticket .. '~')
  end
  prolong(line, millis)
end

-- Reports whether the ticket had a place.
local function drop_place(line, ticket)
  return call('ZREMRANGEBYLEX', line, '[' .. ticket, '(' .. ticket .. '~') > 0
end

-- Sends a waiter its ticket, and perhaps a permit that is free, once in a batch.
local published = {}
local function publish(ticket, permit)
  if not published[ticket] then
    published[ticket] = true
    -- A refused PUBLISH must not fail a release that has already happened.
    try('PUBLISH', stem .. 'wake:' .. string.sub(ticket, 17), permit and ticket .. ' ' .. permit or ticket)
  end
end

-- Tells a waiter that its turn has come. It has only the usual time to answer, since it may be dead.
local function wake(line, place, permit)
  local ticket = string.sub(place, 1, 32)
  publish(ticket, permit)
  if time_left(place) > USUAL_PLACE then
    pcall(take_place, line, ticket, USUAL_PLACE, string.sub(place, 46))
  end
end

