-- The marker is a field among the shadows, so whatever takes them away takes it too. It is three things with spaces
-- between them: an id, when it was made, and what the process may have lost before that.

local MARKER = '~redlock~' -- as in marker.go

-- One line of INFO, after its name.
local function field(info, name)
  local _, colon = string.find(info, name .. ':', 1, true)
  return colon and string.match(info, '^[^\r\n]*', colon + 1) or ''
end

local function starts_with(text, start)
  return string.sub(text, 1, #start) == start
end

local function evicts_any_key()
  local memory = call('INFO', 'memory')
  return starts_with(field(memory, 'maxmemory_policy'), 'allkeys'), field(memory, '\nmaxmemory') ~= '0'
end

-- Returns the marker of this process, which it makes if there is none; how long ago that was made, if the process
-- may have lost data before; and whether the server is a shard that may evict shadows and leave the marker.
local function marker_of(run_id, is_shard)
  local counts = call('INFO', 'commandstats')
  local function calls_of(command)
    return tonumber(string.match(field(counts, 'cmdstat_' .. command), '^calls=(%d+)') or 0)
  end
  local flushes, swaps, is_exposed = calls_of('flushall') + calls_of('flushdb'), calls_of('swapdb'), false

  -- A marker can come back without the locks that were taken while it was away: from a snapshot, by another
  -- SWAPDB, or with its slot. So its id starts with what would show that.
  local history = run_id .. ':' .. swaps
  if is_shard then
    local is_allkeys, has_limit = evicts_any_key()
    is_exposed = is_allkeys and has_limit
    history = history .. ':' .. flushes .. (is_exposed and ':allkeys' or '')
  end

  local found = call('HGET', SHADOWS, MARKER) or ''
  local id, made, loss = string.match(found, '^([^ ]+) (%d+) (%a+)$')
  local is_current = id and starts_with(id, history .. '/')
  -- Whatever INFO says, one that has replaced a marker of this very process follows a loss.
  local is_successor = starts_with(SEEN, run_id) and SEEN ~= id or not is_current and starts_with(found, run_id)
  if not is_current then
    id, made, loss = history .. '/' .. (has_clock() and table.concat(call('TIME'), '.') or digits(WALL)), nil, 'none'
    if has_evicted() and evicts_any_key() then
      loss = 'eviction'
    elseif flushes + swaps > 0 then
      loss = 'flush'
    end
  end
  if loss == 'none' and is_successor then
    loss = 'flush'
  end

  -- Without TIME the marker is from the future. Such a one starts anew, as the record of a promotion does.
  local age = 0
  if not has_clock() then
    made = made or '9999999999999'
  elseif not made or loss ~= 'none' and made + 0 > now() then
    made = digits(now())
  elseif loss ~= 'none' then
    age = now() - made
  end
  local marker = id .. ' ' .. made .. ' ' .. loss
  if marker ~= found then
    insist('HSET', SHADOWS, MARKER, marker)
  end
  return { 'marker', marker, age, is_exposed and YES or NO }
end

