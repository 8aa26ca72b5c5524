-- A holder that crashes, or lets its lock run out, leaves its shadow behind. They are swept by samples, as Redis
-- sweeps keys that have expired.

local SAMPLE = 32
local MOST_SWEPT = 256 -- in one call, as in script.go

-- A companion that has no expiry has a field of its own name, whose value is the name of its lock key.
-- Reports whether it needs that field no longer.
local function sweep_companion(companion, lock)
  -- Neither is among the call's keys, so these commands fail while the slot is being moved.
  local left = try('PTTL', companion)
  if left == -1 then
    return try('EXISTS', lock) == 0 and try('DEL', companion) == 1
  end
  return type(left) == 'number'
end

-- Replies with how many shadows it has removed.
function ops.sweep()
  local swept = 0
  repeat
    local sample, ended = call('HRANDFIELD', SHADOWS, SAMPLE, 'WITHVALUES'), {}
    for i = 1, #sample, 2 do
      local shadow = Shadow.parse(sample[i + 1])
      local has_ended = shadow and shadow.ends <= moment() and shadow.by_client <= WALL
      if has_ended and (shadow.mode ~= LASTING or sweep_companion(sample[i], shadow.value)) then
        ended[#ended + 1] = sample[i]
      end
    end
    swept = swept + (ended[1] and call('HDEL', SHADOWS, unpack(ended)) or 0)
  until #ended < SAMPLE / 8 or swept >= MOST_SWEPT
  return swept
end

