-- Whose turn it is. A mutex goes to the first in line, readers enter together up to the first waiter of
-- another mode, and each free permit is kept for one of the first waiters. No rule looks at more than a few
-- places for each waiter, however long the line is.

local READERS = 'readers'

local function capacity_of(mode)
  return mode == '' and 1 or mode == READERS and math.huge or tonumber(string.match(mode, '%d+')) or 0
end

-- How many more holders of this mode a lock could take, if it has that mode's placeholder.
local function room_among(lock, holders, mode)
  drop_expired_holders(lock, holders, stem .. mode)
  return mode == READERS and math.huge or capacity_of(mode) - math.floor(call('ZCARD', holders) / 2)
end

-- The same for any lock. Without holders, the caller knows that the lock key is free.
local function room_in(lock, holders, mode)
  local found = holders and corrected_occupant(lock, holders)
  if not found then
    return capacity_of(mode)
  end
  return mode ~= '' and found == stem .. mode and room_among(lock, holders, mode) or 0
end

-- Wakes the readers that follow the first in line, and returns the ticket that follows them. They need their places
-- no longer, since the first keeps later writers out, and so nobody has to look past them again.
local function admit_readers(line, sender)
  while true do
    local ticket, mode, place = waiter_at(line, 1)
    if mode ~= READERS then
      return ticket
    end
    call('ZREM', line, place)
    if ticket ~= sender then
      publish(ticket)
    end
  end
end

-- Wakes all who may enter. A roll-back passes its own ticket as the sender: waking itself would make a loop.
function wake_line(line, sender, lock, holders)
  if not has_clock() then
    return
  end
  local ticket, mode, place = waiter_at(line, 0)
  local wants, room = mode, ticket and room_in(lock, holders, mode) or 0
  for rank = 1, mode == READERS and math.min(room, 1) or room do
    if ticket ~= sender then
      wake(line, place)
    end
    if mode == READERS then
      admit_readers(line, sender)
    elseif rank < room then
      ticket, wants, place = waiter_at(line, rank)
      if wants ~= mode then
        return
      end
    end
  end
end

local ROLL_CALL = 32 -- places

-- Returns the ticket and mode of the first in line. It may not know that its turn has come, if the place before it
-- has just lapsed, or if the lock has expired and its next poll is far off.
local function remind_first(line, sender, lock, holders)
  local ticket, mode, place, dropped = waiter_at(line, 0)
  local is_long = ticket and time_left(place) > USUAL_PLACE
  if is_long and dropped > 0 and room_in(lock, holders, mode) > 0 then
    -- More of the long places may be of the dead. They get their time to answer together, and not one after another.
    for _, other in ipairs(call('ZRANGE', line, 1, ROLL_CALL)) do
      if is_live(other) and time_left(other) > USUAL_PLACE and string.sub(other, 1, 32) ~= sender then
        wake(line, other)
      end
    end
  end
  if is_long or ticket and dropped > 0 then
    wake_line(line, sender, lock, holders)
  end
  return ticket, mode
end

-- Wakes whoever is first for a permit once the batch has run, if there is room. It was woken when its turn came, but
-- may have lost that permit to another. That is repeated only if the line is too short to be in a hurry.
local function wake_first_afterwards(line, sender, lock, holders)
  afterwards = afterwards or {}
  afterwards[line] = function()
    local ticket, mode = remind_first(line, sender, lock, holders)
    local room = ticket and ticket ~= sender and room_in(lock, holders, mode) or 0
    if room > 0 and not waiter_at(line, room) then
      publish(ticket)
    end
  end
end

-- Is wake_line for when one holder or waiter of this mode has gone. That gives a semaphore room for just one more
-- waiter, which is told the permit, if one was freed.
local function pass_turn(line, sender, lock, holders, mode, permit)
  if not (contended and has_clock()) then
    return
  end
  if mode == READERS or capacity_of(mode) <= 1 then
    return wake_line(line, sender, lock, holders)
  end
  local _, first_wants, _, dropped = waiter_at(line, 0)
  if first_wants == mode then
    local room = room_in(lock, holders, mode)
    if room < 1 then
      return
    end
    local ticket, wants, place = waiter_at(line, room - 1)
    if wants == mode and ticket ~= sender then
      wake(line, place, permit)
    end
    if dropped == 0 and (wants or mode) == mode then
      return wake_first_afterwards(line, sender, lock, holders)
    end
  end
  wake_line(line, sender, lock, holders)
end

-- No ticket is later than all.
local function is_before(other, ticket)
  return other ~= nil and (ticket == '' or other < ticket)
end

-- Whether earlier waiters must go first, at a lock with this much room.
function must_yield(line, ticket, mode, room, lock, holders)
  if not (contended and has_clock()) then
    return false
  end
  local first, wants = remind_first(line, ticket, lock, holders)
  if not is_before(first, ticket) then
    return false
  elseif wants ~= mode or room == 1 then
    return true
  elseif mode == READERS then
    return is_before(admit_readers(line, ticket), ticket)
  end
  return is_before((waiter_at(line, room - 1)), ticket)
end

-- Peek: says whether an acquire would be granted now.
function ops.K(line, k, a)
  local lock, holders, ticket, mode = KEYS[k], KEYS[k + 1], ARGV[a], ARGV[a + 1]
  local room = room_in(lock, holders, mode)
  return room > 0 and not must_yield(line, ticket, mode, room, lock, holders) and YES or NO
end

-- Join: takes or keeps a place, and then peeks.
function ops.J(line, k, a)
  if has_clock() then
    take_place(line, ARGV[a], ARGV[a + 2], ARGV[a + 1])
    contended = true
  end
  return ops.K(line, k, a)
end

-- Leave: gives up a place, and passes the turn on.
function ops.L(line, k, a)
  if contended and drop_place(line, ARGV[a]) then
    pass_turn(line, ARGV[a], KEYS[k], KEYS[k + 1], ARGV[a + 1])
  end
  return YES
end

