-- Readers and permit holders live in a sorted set, scored by expiry. A reader is ":value". A permit
-- holder is "number:value", and a second member, "#number", marks that permit as taken. Meanwhile the
-- lock key contains a placeholder that names the mode, and keeps out writers, plain clients and other modes.

-- The keys and arguments that all these operations start with.
local function holder_at(k, a)
  local value, ttl, mode, permit = unpack(ARGV, a, a + 3)
  return {
    lock = KEYS[k], holders = KEYS[k + 1], value = value, ttl = ttl, placeholder = stem .. mode, mode = mode,
    member = permit .. ':' .. value, mark = permit ~= '' and '#' .. permit,
  }
end

-- Whether the lock key is free or has this placeholder. If so, only live holders are left in the set.
local function is_open(holder)
  local found = corrected_occupant(holder.lock, holder.holders)
  if found and found ~= holder.placeholder then
    return false
  end
  -- Holders whose placeholder has vanished may have overlapped a writer: they must learn of the loss.
  call('ZREMRANGEBYSCORE', holder.holders, '-inf', found and now() or '+inf')
  return true
end

local function is_permit_taken(holder)
  return holder.mark and call('ZSCORE', holder.holders, holder.mark)
end

local function add_holder(holder, expiry)
  call('ZADD', holder.holders, expiry, holder.member)
  if holder.mark then
    call('ZADD', holder.holders, expiry, holder.mark)
  end
  follow_last_holder(holder.lock, holder.holders, holder.placeholder)
  return YES
end

local function expiry_of(holder)
  return is_open(holder) and tonumber(call('ZSCORE', holder.holders, holder.member) or '')
end

local function remove_holder(line, holder, ticket)
  if not expiry_of(holder) then
    return false
  end
  call('ZREM', holder.holders, holder.member, holder.mark or holder.member)
  follow_last_holder(holder.lock, holder.holders, holder.placeholder)
  wake_head(line, ticket, holder.lock, holder.holders)
  return true
end

-- The reply that has a "1" for each permit that is taken and a "0" for the rest. All refusals of a batch
-- use the same one, made at its end: one for each would make a crowd's batch quadratic.
local permit_maps = {}
local function permit_map(holder)
  local reply = permit_maps[holder.holders]
  if not reply then
    reply = { 'refused', '', longer_ttl(holder.lock, holder.holders) }
    permit_maps[holder.holders], afterwards = reply, afterwards or {}
    afterwards[holder.holders] = function()
      local taken = {}
      for i = 1, permits_of(holder.mode) do
        taken[i] = '0'
      end
      for _, member in ipairs(call('ZRANGE', holder.holders, 0, -1)) do
        if string.sub(member, 1, 1) == '#' then
          taken[string.sub(member, 2) + 1] = '1'
        end
      end
      reply[2] = table.concat(taken)
    end
  end
  return reply
end

-- Acquire. If only its choice of permit was wrong, replies with the map of permits, so that the next try can hit.
function ops.a(line, k, a)
  local holder = holder_at(k, a)
  local expiry = now() + holder.ttl
  if must_yield(line, ARGV[a + 4], holder.mode) or not is_open(holder) then
    return refuse(holder.lock, holder.holders)
  elseif not is_permit_taken(holder) then
    return add_holder(holder, expiry)
  elseif not has_room(holder.lock, holder.holders, holder.mode) then
    return refuse(holder.lock, holder.holders)
  end
  return permit_map(holder)
end

-- Renew.
function ops.n(_, k, a)
  local holder = holder_at(k, a)
  local expiry = not is_barred(KEYS[k + 2], holder.value) and expiry_of(holder)
  return expiry and add_holder(holder, math.max(expiry, now() + holder.ttl)) or NO
end

-- Repair.
function ops.p(_, k, a)
  local holder = holder_at(k, a)
  if is_barred(KEYS[k + 2], holder.value) or not is_open(holder) or is_permit_taken(holder) then
    return NO
  end
  return add_holder(holder, now() + holder.ttl)
end

-- Release.
function ops.r(line, k, a)
  local holder = holder_at(k, a)
  return remove_holder(line, holder, ARGV[a + 4]) and not is_barred(KEYS[k + 2], holder.value) and YES or NO
end

-- Force.
function ops.f(line, k, a)
  local holder = holder_at(k, a)
  bar(KEYS[k + 2], holder.value, ARGV[a + 4])
  remove_holder(line, holder, '')
  return YES
end
