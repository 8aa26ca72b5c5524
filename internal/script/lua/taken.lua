-- What happens when someone finds a lock taken. Expiries are times on a server's clock, so they go wrong when that
-- clock is set, or when a key moves to a server with another. They are corrected here.

local recover_holders, correct_holders, drop_expired_holders, longest_ttl_of -- of expiry.lua, which finding a placeholder defines

-- Leaves the key and the shadow of a value so many milliseconds at most, and reports whether it has either.
local function shorten(lock, value, most)
  local has_key, shadow = occupant(lock) == value, Shadow.own(lock, value)
  local left = has_key and call('PTTL', lock) or 0
  if left == -1 or left > most then
    call('PEXPIRE', lock, digits(most))
  end
  if shadow then
    Shadow.cut(lock, shadow, most)
  end
  return has_key, shadow
end

local function is_placeholder(found)
  return found == stem .. 'readers' or type(found) == 'string' and string.sub(found, 1, #stem + 8) == stem .. 'permits:'
    and tonumber(string.sub(found, #stem + 9)) ~= nil
end

-- Returns the lock's occupant, once no holder has more left than its value allows, and none has less
-- than it had before a move.
local corrected = {}
local function corrected_occupant(lock, holders)
  local found = occupant(lock)
  if found == GONE or is_placeholder(found) then
    define_up_to(SHARING)
    found = recover_holders(lock, holders, found)
  end
  if type(found) == 'string' and not corrected[lock] then
    local longest = longest_life_of(found)
    if is_placeholder(found) then
      correct_holders(lock, holders, found)
    elseif longest and call('PTTL', lock) > longest then
      shorten(lock, found, longest)
    end
    corrected[lock] = true
  end
  return found
end

-- Deletes a writer's key and its shadow, and reports whether it had the key.
function remove(line, lock, value, ticket)
  local has_key, shadow = occupant(lock) == value, Shadow.own(lock, value)
  if has_key then
    call('DEL', lock)
  end
  if shadow then
    call('HDEL', SHADOWS, lock)
  end
  if contended and (has_key or shadow and not content_of(lock)) then
    wake_line(line, ticket)
  end
  return has_key
end

-- The reply that refuses an acquire. It tells a holder's TTL if that is above the client's MaxTTL: the client's
-- quarantine is then too short for the nodes that may have forgotten this lock.
local function refusal(ttl, free_permits)
  ttl = MAX_TTL ~= '0' and ttl > tonumber(MAX_TTL) and ttl or 0
  return (ttl > 0 or free_permits) and { 'refused', free_permits or {}, ttl } or NO
end

-- Refuses an acquire that every holder of the lock would keep out.
local longest_ttls = {} -- once for a batch, or a crowd's would be quadratic
function refuse(lock, holders)
  local found = corrected_occupant(lock, holders)
  if MAX_TTL == '0' or type(found) ~= 'string' then
    return NO
  elseif not is_placeholder(found) then
    return refusal(ttl_in(found) or 0)
  end
  longest_ttls[lock] = longest_ttls[lock] or longest_ttl_of(call('ZRANGE', holders, 0, -1))
  return refusal(longest_ttls[lock])
end


-- Goes on with an acquire that has set the lock key, and has had this reply when it tried to add its shadow.
function take_or_refuse(lock, holders, value, ttl, reply)
  call('DEL', lock)
  if type(reply) == 'table' then
    error(reply.err .. ' (HSETNX)', 0)
  elseif corrected_occupant(lock, holders) then
    return refuse(lock, holders)
  end
  shade(lock, value, ttl)
  call('SET', lock, value, 'PX', ttl)
  return false
end

