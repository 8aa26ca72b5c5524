-- The rarer operations on a lock.

local function raise(counter, fence)
  local text = call('GET', counter)
  if not text or counter_value(counter, text) < tonumber(fence) then
    call('SET', counter, fence)
  end
end

-- Older releases look for a bar in the set alone.
local function bar(barred, value, ttl)
  Shadow.write(value .. barred, moment() + ttl, WALL + ttl, 'bar', '')
  call('SADD', barred, value)
  prolong(barred, ttl)
  contended = true -- for a release later in this batch
end

-- Write back: raises the counter, only while the lock key has the attempt's token.
function ops.W(_, k, a)
  if occupant(KEYS[k]) ~= ARGV[a] then
    return NO
  end
  raise(KEYS[k + 1], ARGV[a + 1])
  return YES
end

-- Repair: retakes the key for a confirmed holder, unless its value was released by force.
function ops.P(_, k, a)
  local lock, counter, barred = unpack(KEYS, k, k + 2)
  local value, ttl, fence = unpack(ARGV, a, a + 2)
  local found = is_barred(barred, value) or occupant(lock)
  if found and not (found == GONE and Shadow.own(lock, value)) then
    return NO
  end
  raise(counter, fence)
  shade(lock, value, ttl)
  call('SET', lock, value, 'PX', ttl)
  return YES
end

-- Lapse: the release of a lock whose least hold has yet to pass. It wakes nobody. It may come from a lease that
-- was lost, or long after it was sent, so it gives the key no time that it lacks.
function ops.X(line, k, a)
  local lock, value = KEYS[k], ARGV[a]
  if is_barred(KEYS[k + 1], value) then
    remove(line, lock, value, ARGV[a + 1])
    return BARRED
  end
  return shorten(lock, value, ARGV[a + 2] + 0) and YES or NO
end

local STILL_HELD = { 'held' }

-- Force: bars someone else's value, and leaves its key only as long as its holder may still trust it. Deleting
-- the key would let a rival in beside a valid lease. So the key goes by its expiry or its holder's release, and this
-- is safe wherever the operator stops. A repeat restores a bar that the server has lost.
function ops.F(line, k, a)
  local lock, value = KEYS[k], ARGV[a]
  bar(KEYS[k + 1], value, ARGV[a + 2])
  local has_key, shadow = shorten(lock, value, ARGV[a + 1] + 0)
  if has_key or shadow then
    return STILL_HELD
  elseif not occupant(lock) then
    wake_line(line, '')
  end
  return YES
end

-- The same for a reader or a permit holder.
function ops.f(line, k, a)
  local holder = holder_at(k, a)
  bar(KEYS[k + 2], holder.value, ARGV[a + 4])
  local expiry, latest = expiry_of(holder), now() + holder.ttl
  if not expiry and corrected_occupant(holder.lock, holder.holders) == GONE then
    -- Its shadow stands for all the holders, and is the last one's to cut.
    shorten(holder.lock, holder.value, holder.ttl + 0)
    return Shadow.read(holder.lock).mode == holder.mode and STILL_HELD or YES
  elseif not expiry then
    wake_line(line, '', holder.lock, holder.holders)
    return YES
  elseif expiry > latest then
    move_expiry(holder.holders, holder.member, latest, WALL + holder.ttl)
    follow_last_holder(holder.lock, holder.holders, holder.placeholder)
  end
  return STILL_HELD
end
