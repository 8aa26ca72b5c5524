-- An exclusive lock is a plain string key, so that it excludes every other user of SET NX PX.

local LAST_FENCE = 9007199254740991 -- 2^53 - 1: past it, Lua's numbers skip integers

local function counter_value(counter, text)
  local value = tonumber(text)
  if value and value < LAST_FENCE then
    return value
  end
  call('SET', counter, text) -- an acquire has already overwritten it
  error('ERR the fence counter is used up, or is not a number', 0)
end

local function raise(counter, fence)
  local text = call('GET', counter)
  if not text or counter_value(counter, text) < tonumber(fence) then
    call('SET', counter, fence)
  end
end

local function release(line, lock, value, ticket)
  if occupant(lock) ~= value then
    return NO
  end
  call('DEL', lock)
  wake_head(line, ticket)
  return YES
end

local function bar(barred, value, ttl)
  call('SADD', barred, value)
  prolong(barred, ttl)
end

-- Acquire: replies with the counter, set to max(counter + 1, proposal).
function ops.A(line, k, a)
  local lock, counter = KEYS[k], KEYS[k + 1]
  local value, ttl, proposal, ticket = unpack(ARGV, a, a + 3)
  if must_yield(line, ticket, '') or not call('SET', lock, value, 'NX', 'PX', ttl) then
    return NO
  end
  -- The proposal nearly always wins, so write it first and save a call. Scripts are atomic, so
  -- nobody sees the counter dip when it does not.
  local fence = tonumber(proposal)
  local text = call('SET', counter, proposal, 'GET')
  local last = text and counter_value(counter, text)
  if last and last >= fence then
    fence = last + 1
    call('SET', counter, string.format('%d', fence)) -- tostring would lose digits
  end
  return fence
end

-- Write back: raises the counter, only while the attempt's token stands.
function ops.W(_, k, a)
  if occupant(KEYS[k]) ~= ARGV[a] then
    return NO
  end
  raise(KEYS[k + 1], ARGV[a + 1])
  return YES
end

-- Extend.
function ops.E(_, k, a)
  if occupant(KEYS[k]) ~= ARGV[a] then
    return NO
  end
  prolong(KEYS[k], ARGV[a + 1])
  return YES
end

-- Patch: retakes the key for a confirmed holder, unless that hold was released by force.
function ops.P(_, k, a)
  local lock, counter, barred = unpack(KEYS, k, k + 2)
  local value, ttl, fence = unpack(ARGV, a, a + 2)
  if call('SISMEMBER', barred, value) == 1 or occupant(lock) then
    return NO
  end
  raise(counter, fence)
  call('SET', lock, value, 'PX', ttl)
  return YES
end

-- Release.
function ops.R(line, k, a)
  return release(line, KEYS[k], ARGV[a], ARGV[a + 1])
end

-- Force: releases someone else's hold, and bars its repair.
function ops.F(line, k, a)
  bar(KEYS[k + 1], ARGV[a], ARGV[a + 1])
  release(line, KEYS[k], ARGV[a], '')
  return YES
end
