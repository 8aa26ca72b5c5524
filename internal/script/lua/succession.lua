-- A short cut for the batch that passes a mutex to the next in line: changes to one line, and then the release of its
-- lock. Every waiter of a hot key waits for this once for each holder before it. Like plain.lua, it defines no function
-- and decides nothing by itself. All before the DEL may be done twice, so at the first doubt batch.lua starts anew.

local USUAL_PLACE = 1200 -- in milliseconds, as in waitq; a client with many waiters polls less often, and takes longer places

-- The line counts once for each operation, so one more would be a set of barred values.
if plain < 0 and watched_found == size and try('GET', KEYS[#KEYS]) == ARGV[3 * size + 2] then
  local line, time = KEYS[1], try('TIME')
  local millis = time[1] and time[1] * 1000 + math.floor(time[2] / 1000)
  local is_usual = millis
  -- The lock is held, so a Join is told to wait, and a Leave has no turn to pass on.
  for i = 1, size - 1 do
    local ticket, life = ARGV[3 * i + 2], ARGV[3 * i + 4]
    local from, to = '[' .. ticket, '(' .. ticket .. '~'
    if is_usual and string.byte(plan, 3 * i - 2) == 74 then -- "J", in the order of take_place
      local place = ticket .. string.format('%013.0f', millis + life)
      local left = tonumber(try('ZADD', line, '0', place)) and tonumber(try('ZREMRANGEBYLEX', line, from, '(' .. place))
        and tonumber(try('ZREMRANGEBYLEX', line, '(' .. place, to)) and tonumber(try('PTTL', line))
      is_usual, replies[i] = left and (left >= life + 0 or try('PEXPIRE', line, life) == 1), NO
    else
      is_usual, replies[i] = is_usual and tonumber(try('ZREMRANGEBYLEX', line, from, to)), YES
    end
  end

  local first = is_usual and try('ZRANGE', line, '0', '0')[1]
  if first and #first == 45 and string.find(first, '^%d+$') then -- a place with no mode, as line.lua describes
    local ticket, left = string.sub(first, 1, 32), tonumber(string.sub(first, 33)) - millis
    if left > 0 and left <= USUAL_PLACE and ticket ~= ARGV[3 * size + 3] and try('DEL', KEYS[#KEYS]) == 1 then
      try('PUBLISH', string.match(ARGV[4], '^%d %d+ (.*)') .. 'wake:' .. string.sub(ticket, 17), ticket)
      replies[size] = YES
      return replies
    end
  end
end

