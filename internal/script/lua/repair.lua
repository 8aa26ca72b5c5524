-- The rarer operations on a lock.

local function raise(counter, fence)
  local text = call('GET', counter)
  if not text or counter_value(counter, text) < tonumber(fence) then
    call('SET', counter, fence)
  end
end

local function bar(barred, value, ttl)
  call('SADD', barred, value)
  prolong(barred, ttl)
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
  if is_barred(barred, value) or occupant(lock) then
    return NO
  end
  raise(counter, fence)
  call('SET', lock, value, 'PX', ttl)
  return YES
end

-- Lapse: the release of a lock whose least hold has yet to pass. It wakes nobody. A quick job ends before its renewal and
-- repairs have reached every node, so this does their work too: the hold should outlast one node's restart.
function ops.X(line, k, a)
  local lock, value, left = KEYS[k], ARGV[a], ARGV[a + 2]
  if is_barred(KEYS[k + 1], value) then
    remove(line, lock, value, ARGV[a + 1])
    return NO
  elseif occupant(lock) ~= value then
    try('SET', lock, value, 'NX', 'PX', left)
    return NO
  end
  call('PEXPIRE', lock, left)
  return YES
end

-- Force: releases someone else's lock, and bars its repair and renewal.
function ops.F(line, k, a)
  bar(KEYS[k + 1], ARGV[a], ARGV[a + 2])
  remove(line, KEYS[k], ARGV[a], ARGV[a + 1])
  return YES
end
-- The same for a reader or a permit holder.
function ops.f(line, k, a)
  local holder = holder_at(k, a)
  bar(KEYS[k + 2], holder.value, ARGV[a + 4])
  remove_holder(line, holder, '')
  return YES
end
