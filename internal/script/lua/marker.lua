-- The marker is a field among the shadows, so whatever takes them away takes it too. It is four things with spaces
-- between them: an id, when it was made by the server's clock and by a client's, and what the process may have lost before that.

local MARKER = '~redlock~' -- as in marker.go

local NEVER = 9999999999999 -- in place of the server's time, if it denies TIME

-- One line of INFO, after its name.
local function field(info, name)
  local _, colon = string.find(info, name .. ':', 1, true)
  return colon and string.match(info, '^[^\r\n]*', colon + 1) or ''
end

local function starts_with(text, start)
  return string.sub(text, 1, #start) == start
end

local function evicts_any_key()
  return info_has('memory', 'policy:allkeys')
end

-- Returns the marker of this process, which it makes if there is none; how long ago that was made, if the process
-- may have lost data before; and whether the server is a shard that may evict shadows and leave the marker.
local function marker_of(run_id, is_shard)
  local counts = call('INFO', 'commandstats')
  local function calls_of(command)
    return tonumber(string.match(field(counts, 'cmdstat_' .. command), '^calls=(%d+)') or 0)
  end
  local flushes, swaps = calls_of('flushall') + calls_of('flushdb'), calls_of('swapdb')
  local is_exposed = is_shard and evicts_any_key() and info_has('memory', '\nmaxmemory:[1-9]')

  -- A marker can come back without the locks that were taken while it was away: from a snapshot, by another
  -- SWAPDB, or with its slot. So its id starts with what would show that.
  local history = run_id .. ':' .. swaps
  if is_shard then
    history = history .. ':' .. flushes .. (is_exposed and has_evicted() and ':allkeys' or '')
  end

  local found = call('HGET', SHADOWS, MARKER) or ''
  local id, made, by_client, loss = string.match(found, '^([^ ]+) (%d+) (%d+) (%a+)$')
  local is_current = id and starts_with(id, history .. '/')
  if not is_current then
    -- Another process's marker shows that the slot has been elsewhere, which explains why this process's has gone.
    local has_moved = is_shard and id and not starts_with(id, run_id)
    id, loss = history .. '/' .. (has_clock() and table.concat(call('TIME'), '.') or digits(WALL)) .. (has_moved and '+' or ''), 'none'
    made, by_client = has_clock() and now() or NEVER, WALL
    if has_evicted() and evicts_any_key() then
      loss = 'eviction'
    elseif flushes + swaps > 0 then
      loss = 'flush'
    end
  end
  -- Whatever INFO says, a marker that has replaced another of this very process follows a loss.
  local is_successor = starts_with(SEEN, run_id) and SEEN ~= id and string.sub(id, -1) ~= '+' or not is_current and starts_with(found, run_id)
  if loss == 'none' and is_successor then
    loss = 'flush'
  end

  -- The clock that gives less counts, since the server's may have stepped forward. A server's time from the future starts
  -- anew, as the record of a promotion does. A client's tells nothing.
  local age = 0
  if loss ~= 'none' and has_clock() then
    made = math.min(made + 0, now())
    age = math.min(now() - made, WALL < by_client + 0 and math.huge or WALL - by_client)
  end
  local marker = id .. ' ' .. digits(made + 0) .. ' ' .. digits(by_client + 0) .. ' ' .. loss
  if marker ~= found then
    insist('HSET', SHADOWS, MARKER, marker)
  end
  return { 'marker', marker, age, is_exposed and YES or NO }
end

