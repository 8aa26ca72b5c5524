-- The fence and the renewal of a mutex. Its acquire and its release are in batch.lua.

local LAST_FENCE = 9007199254740991 -- 2^53 - 1: past it, Lua's numbers skip integers

local YEAR_2026 = 1767225600000000 -- a server's clock that reads less is wrong, and no judge of a client's

-- The number in a fence counter, or nil if it has none.
local function counter_in(text)
  local value = tonumber(text)
  return value and value % 1 == 0 and value or nil
end

local function counter_value(counter, text)
  local value = counter_in(text)
  if value and value < LAST_FENCE then
    return value
  end
  call('SET', counter, text) -- an acquire has already overwritten it
  error('ERR the fence counter is used up; Check, or redlock doctor, has the remedy', 0)
end

local CLOCKS = 'CLOCKS its clock is more than a day behind this machine\'s'

-- Returns the fence, max(counter + 1, proposal), given the text of a counter that has just been set to the proposal.
--
-- It returns nil for a proposal that is more than a day ahead of both the counter and the clock. Taking the clock in its
-- place would be wrong whenever it is this server's clock that is off: after a loss of data, the fence would fall.
local function draw_fence(counter, proposal, text)
  local fence, last = tonumber(proposal), text and counter_value(counter, text) or 0
  if fence > last + DAY and has_clock() and clock * 1000 >= YEAR_2026 and fence > clock * 1000 + DAY then
    if text then
      call('SET', counter, text)
    else
      call('DEL', counter)
    end
    return nil
  elseif last >= fence then
    fence = last + 1
    call('SET', counter, digits(fence))
  end
  return fence
end

-- Whether a value was released by force. It stays in the lock key until its holder has let go, or cannot be valid.
local BARRED = { 'barred' }
local function is_barred(barred, value, is_known_empty)
  return not is_known_empty and call('SISMEMBER', barred, value) == 1 or call('HGET', SHADOWS, value .. barred) ~= false
end

-- Renew.
function ops.N(_, k, a)
  local lock, barred, value = KEYS[k], KEYS[k + 1], ARGV[a]
  if is_barred(barred, value, not contended) then
    return BARRED
  elseif occupant(lock) ~= value then
    return NO
  end
  moment() -- read before the key's expiry is, so that the shadow does not outlast the key
  shade(lock, value, prolong(lock, ARGV[a + 1]))
  return YES
end

