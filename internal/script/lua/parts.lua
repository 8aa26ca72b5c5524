-- What the loop in batch.lua leaves to the parts. It names an operation by its position in the batch, the positions at which
-- its keys and its arguments start, and the characters of the plan that count those. None of these functions raises an error.

local REPLICA = 'READONLY the server is a replica, and only masters vote; name the master, and leave ReplicaOnly off'

-- The reply to an operation that has failed.
function parts.failure(text, i, k, keys)
  if string.find(text, 'READONLY', 1, true) then
    parts.refusal = redis.error_reply(REPLICA)
  end
  define_up_to(THE_REST)
  local damaged = damaged_companions(KEYS[i], k, k + keys - 49)[1]
  return damaged and { 'damaged', damaged } or { 'error', text }
end

local function guarded(i, k, keys, handler, ...)
  local ok, reply = pcall(handler, ...)
  if ok then
    return reply
  end
  return parts.failure(reply, i, k, keys)
end

function parts.identify()
  define_up_to(THE_REST)
  local ok, identity = pcall(ops.identify, ERRAND == 'announce')
  if not ok then
    return { 'error', identity }
  elseif identity[4] == 'slave' or identity[4] == 'replica' then
    parts.refusal = redis.error_reply(REPLICA)
  end
  return identity
end

-- Any operation but the acquire or the release of a mutex.
function parts.run(i, k, a, keys, args, code)
  local name = string.char(code)
  for part = WAITING, THE_REST do
    if not ops[name] then
      define_up_to(part)
    end
  end
  return guarded(i, k, keys, ops[name], KEYS[i], k, a, args - 48)
end

function parts.refuse_mutex(i, k, _, keys)
  define_up_to(WAITING)
  return guarded(i, k, keys, refuse, KEYS[k], KEYS[k + 2])
end

-- The reply to the acquire of a mutex that earlier waiters must get first, or else false.
function parts.yield_to_line(i, k, a, keys, args)
  define_up_to(WAITING)
  local yields = guarded(i, k, keys, must_yield, KEYS[i], args > 51 and ARGV[a + 3] or '', '', 1, KEYS[k], KEYS[k + 2])
  if yields == true then
    return parts.refuse_mutex(i, k, a, keys)
  end
  return yields
end

-- The reply to an acquire that has set the lock key and could not add its shadow, or false if it may go on.
function parts.meet_shadow(i, k, a, keys, reply)
  define_up_to(WAITING)
  return guarded(i, k, keys, take_or_refuse, KEYS[k], KEYS[k + 2], ARGV[a], ARGV[a + 1], reply)
end

local function fence_or_free(lock, counter, proposal, text)
  if type(text) == 'table' then
    error(text.err .. ' (SET)', 0)
  end
  local fence = draw_fence(counter, proposal, text)
  if not fence then
    call('DEL', lock)
    call('HDEL', SHADOWS, lock)
    error(CLOCKS, 0)
  end
  return fence
end

-- The reply to an acquire that has set the lock key, and has found this text in the counter in place of a recent fence.
function parts.correct_fence(i, k, a, keys, text)
  return guarded(i, k, keys, fence_or_free, KEYS[k], KEYS[k + 1], ARGV[a + 2], text)
end

-- Takes back the yes of releases whose shared DEL or HDEL has failed, or has had a key twice. Their keys are from first to
-- last, and their positions in the batch are those plus the offset.
function parts.correct_releases(replies, offset, first, last, deleted, unshaded)
  local seen = {}
  local failure = type(deleted) == 'table' and deleted.err .. ' (DEL)' or type(unshaded) == 'table' and unshaded.err .. ' (HDEL)'
  for k = first, last do
    if failure then
      replies[k + offset] = parts.failure(failure, k + offset, k, 49)
    elseif seen[KEYS[k]] then
      replies[k + offset] = NO
    end
    seen[KEYS[k]] = true
  end
end

-- A barred value is removed too, but the reply says what a renewal would: it was lost.
local function finish_release(line, lock, barred, value, ticket, is_removed)
  if is_removed then
    wake_line(line, ticket)
  else
    is_removed = remove(line, lock, value, ticket)
  end
  return is_barred(barred, value) and BARRED or is_removed and YES or NO
end

-- The reply to the release of a mutex that is in a contended batch, or has not found its value in the lock key.
function parts.finish_release(i, k, a, keys, args, reply, barred)
  define_up_to(WAITING)
  return guarded(i, k, keys, finish_release, KEYS[i], KEYS[k], barred, ARGV[a], args > 49 and ARGV[a + 1] or '', reply == YES)
end

function parts.sweep()
  define_up_to(THE_REST)
  return guarded(0, 1, 49, ops.sweep)
end

function parts.finish()
  for _, complete in pairs(afterwards or {}) do
    pcall(complete) -- these only give hints
  end
end

