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

-- Acquire: replies with the counter, set to max(counter + 1, proposal).
function ops.A(line, k, a)
  local lock, counter = KEYS[k], KEYS[k + 1]
  local value, ttl, proposal, ticket = ARGV[a], ARGV[a + 1], ARGV[a + 2], ARGV[a + 3]
  if lines_exist and must_yield(line, ticket, '') or not call('SET', lock, value, 'NX', 'PX', ttl) then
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

-- Whether a value was released by force. It may be in the lock key all the same, if its acquire came late.
local function is_barred(barred, value)
  return call('SISMEMBER', barred, value) == 1
end

-- Renew.
function ops.N(_, k, a)
  if occupant(KEYS[k]) ~= ARGV[a] or is_barred(KEYS[k + 1], ARGV[a]) then
    return NO
  end
  prolong(KEYS[k], ARGV[a + 1])
  return YES
end

-- Release.
function ops.R(line, k, a)
  if occupant(KEYS[k]) ~= ARGV[a] then
    return NO
  end
  call('DEL', KEYS[k])
  if lines_exist then
    wake_head(line, ARGV[a + 1])
  end
  return YES
end
