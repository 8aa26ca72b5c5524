-- Readers and permit holders live in a sorted set, scored by expiry. A reader is ":value". A permit
-- holder is "seat:value", with a twin "#seat" that marks the seat as taken. Meanwhile the lock key
-- holds a sign of the mode, which keeps out writers, plain clients and other modes.

-- The keys and arguments that all these operations start with.
local function share_at(k, a)
  local value, ttl, mode, seat = unpack(ARGV, a, a + 3)
  return {
    lock = KEYS[k], holders = KEYS[k + 1], value = value, ttl = ttl, sign = stem .. mode, mode = mode,
    member = seat .. ':' .. value, twin = seat ~= '' and '#' .. seat,
  }
end

-- Makes both keys last exactly as long as the last holder.
local function follow_last_holder(share)
  local expiry = call('ZRANGE', share.holders, -1, -1, 'WITHSCORES')[2]
  if expiry then
    expiry = string.format('%d', tonumber(expiry))
    call('SET', share.lock, share.sign, 'PXAT', expiry)
    call('PEXPIREAT', share.holders, expiry)
  else
    call('DEL', share.lock)
  end
end

-- Whether the lock key is free or bears this sign. If so, only live holders are left in the set.
local function is_open(share)
  local found = occupant(share.lock)
  if found and found ~= share.sign then
    return false
  end
  -- Holders whose sign has vanished may have overlapped a writer: they must learn of the loss.
  call('ZREMRANGEBYSCORE', share.holders, '-inf', found and now() or '+inf')
  return true
end

local function is_seat_taken(share)
  return share.twin and call('ZSCORE', share.holders, share.twin)
end

local function seat(share, expiry)
  call('ZADD', share.holders, expiry, share.member)
  if share.twin then
    call('ZADD', share.holders, expiry, share.twin)
  end
  follow_last_holder(share)
  return YES
end

local function expiry_of(share)
  return is_open(share) and tonumber(call('ZSCORE', share.holders, share.member) or '')
end

local function unseat(line, share, ticket)
  if not expiry_of(share) then
    return NO
  end
  call('ZREM', share.holders, share.member, share.twin or share.member)
  follow_last_holder(share)
  wake_head(line, ticket, share.lock, share.holders)
  return YES
end

-- The reply that has a "1" for each seat that is taken and a "0" for the rest. All refusals of a batch
-- share one, drawn at its end: one for each would make a crowd's batch quadratic.
local seat_maps = {}
local function seat_map(share)
  local reply = seat_maps[share.holders]
  if not reply then
    reply = { 'seats' }
    seat_maps[share.holders], afterwards = reply, afterwards or {}
    afterwards[share.holders] = function()
      local seats = {}
      for i = 1, permits_of(share.mode) do
        seats[i] = '0'
      end
      for _, member in ipairs(call('ZRANGE', share.holders, 0, -1)) do
        if string.sub(member, 1, 1) == '#' then
          seats[string.sub(member, 2) + 1] = '1'
        end
      end
      reply[2] = table.concat(seats)
    end
  end
  return reply
end

-- Acquire. If only the seat was wrong, replies with the map of seats, so that the next try can hit.
function ops.a(line, k, a)
  local share = share_at(k, a)
  local expiry = now() + share.ttl
  if must_yield(line, ARGV[a + 4], share.mode) or not is_open(share) then
    return NO
  elseif not is_seat_taken(share) then
    return seat(share, expiry)
  elseif not has_room(share.lock, share.holders, share.mode) then
    return NO
  end
  return seat_map(share)
end

-- Extend.
function ops.e(_, k, a)
  local share = share_at(k, a)
  local expiry = not is_barred(KEYS[k + 2], share.value) and expiry_of(share)
  return expiry and seat(share, math.max(expiry, now() + share.ttl)) or NO
end

-- Patch.
function ops.p(_, k, a)
  local share = share_at(k, a)
  if is_barred(KEYS[k + 2], share.value) or not is_open(share) or is_seat_taken(share) then
    return NO
  end
  return seat(share, now() + share.ttl)
end

-- Release.
function ops.r(line, k, a)
  return unseat(line, share_at(k, a), ARGV[a + 4])
end

-- Force.
function ops.f(line, k, a)
  local share = share_at(k, a)
  bar(KEYS[k + 2], share.value, ARGV[a + 4])
  unseat(line, share, '')
  return YES
end
