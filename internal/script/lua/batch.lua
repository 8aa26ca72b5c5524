-- Runs a batch in order, and replies with one entry for each operation, and then one for any errand. A lone entry
-- that is a number needs no list around it. KEYS starts with the watched keys: the line of each operation, and
-- the barred set of each exclusive release and then of each exclusive renewal. The hash of shadows follows. ARGV starts with:
--   1  three characters for each operation: its code, and how many keys and arguments it takes
--   2  with spaces between them: an errand, which is "-" for none, "identify", "announce" to record the client's MaxTTL as
--      well, or "sweep"; how many keys are watched; the client's wall clock in milliseconds; its MaxTTL; the id of
--      the marker that it has last seen, if any; and the stem of companion keys
--
-- An exclusive lock is a plain string key, so that it excludes every other user of SET NX PX.

local plan, byte, type, tonumber = ARGV[1], string.byte, type, tonumber
local size = #plan / 3

-- One EXISTS for all the lines and barred sets spares each operation a look at its own.
if size > 0 then
  local found = try('EXISTS', unpack(KEYS, 1, WATCHED))
  if type(found) == 'table' then
    return redis.error_reply(found.err .. ' (EXISTS)')
  end
  contended = found > 0
end

local outcome -- of the errand
if ERRAND == 'sweep' then
  outcome = define().sweep()
elseif ERRAND ~= '-' then
  outcome = define().identify()
  if parts.refusal then
    return parts.refusal
  end
end

local replies, k, a, next_barred = { 0 }, WATCHED + 2, 3, size + 1
local first_freed, last_freed -- the keys of a row of releases, which share one DEL
local time -- the server's in milliseconds, or false if it denies TIME; read before the first acquire sets its key
local stamp, stamped_for -- how the shadow of an acquire starts, and for which TTL
for i = 1, size do
  local code, keys, args, next_code = byte(plan, 3 * i - 2, 3 * i + 1)
  local lock, value, reply = KEYS[k], ARGV[a], 0
  if code == 65 then -- Acquire, which replies with the fence
    local ttl = ARGV[a + 1]
    if time == nil then
      local reading = try('TIME')
      time = false
      if not reading.err then
        time = reading[1] * 1000 + math.floor(reading[2] / 1000)
      end
    end
    if ttl ~= stamped_for then
      stamp, stamped_for = string.format('%.0f %.0f  ', (time or WALL) + ttl, WALL + ttl), ttl
    end

    reply = false -- until something stops it
    if contended then
      reply = define().yield_to_line(i, k, a, keys, args)
    end
    if not reply then
      local answer = try('SET', lock, value, 'NX', 'PX', ttl)
      if not answer then
        reply = define().refuse_mutex(i, k, a, keys, args)
      elseif answer.err then
        reply = define().failure(answer.err .. ' (SET)', i, k, keys)
      else
        answer = try('HSETNX', SHADOWS, lock, stamp .. value)
        if answer ~= 1 then
          reply = define().meet_shadow(i, k, a, keys, answer)
        end
      end
    end
    if not reply then
      -- The proposal nearly always stands, so writing it first saves a call. Nobody sees the counter change twice.
      local text = try('SET', KEYS[k + 1], ARGV[a + 2], 'GET')
      local last = text == false and 0 or tonumber(text)
      reply = ARGV[a + 2] + 0
      if not (last and last < reply and last % 1 == 0 and (time and reply <= time * 1000 + DAY or reply <= last + DAY)) then
        reply = define().correct_fence(i, k, a, keys, text)
      end
    end
  elseif code == 82 then -- Release
    if try('GET', lock) == value then
      first_freed, last_freed, reply = first_freed or k, k, 1
    end
    local is_plain = reply == 1 and not contended
    if first_freed and not (is_plain and next_code == 82) then
      local deleted = try('DEL', unpack(KEYS, first_freed, last_freed))
      local unshaded = type(deleted) == 'number' and try('HDEL', SHADOWS, unpack(KEYS, first_freed, last_freed))
      if deleted ~= last_freed - first_freed + 1 or type(unshaded) == 'table' then
        replies[i] = reply
        define().correct_releases(replies, i - k, first_freed, last_freed, deleted, unshaded)
        reply = replies[i]
      end
      first_freed = nil
    end
    if not is_plain and type(reply) == 'number' then
      reply = define().finish_release(i, k, a, keys, args, reply, KEYS[next_barred])
    end
    next_barred = next_barred + 1
  else
    reply = define().run(i, k, a, keys, args, code)
  end
  replies[i], k, a = reply, k + keys - 48, a + args - 48
end

if parts then
  parts.finish()
  if parts.refusal then
    return parts.refusal
  end
end
if size == 1 and not outcome and type(replies[1]) == 'number' then
  return replies[1]
end
replies[size + 1] = outcome
return replies
