-- The files of this folder are joined into one script, in the order that script.go lists.
-- There is no "#!lua" line: with one, a server that is out of memory would refuse releases too.
--
-- This part runs the acquires, renewals and releases of mutexes for as long as nothing is unusual, and most calls end
-- in it. It defines no function, since a script would do that anew on each call, at more than the cost of a lock.
-- It decides nothing by itself: at the first doubt it leaves that operation and the rest to
-- batch.lua, which describes the arguments.

local KEYS, ARGV, try = KEYS, ARGV, redis.pcall -- locals are faster
local YES, NO = 1, 0
local DAY = 86400000000 -- in microseconds, as fences are
local REPLICA = 'READONLY the server is a replica, and only masters vote; name the master, and leave ReplicaOnly off'

local plan, watched, plain = ARGV[1], ARGV[2] + 0, ARGV[3] + 0
local size = #plan / 3
local replies, freed, done, k, a = {}, {}, 0, watched + 1, 5
local half_done -- for an acquire that has set the lock key and the counter: the reply to the second

-- How many of the batch's lines and barred sets there are. One EXISTS for them all spares the uncontended path.
local watched_found = size > 0 and try('EXISTS', unpack(KEYS, 1, watched))

if plain > 0 and type(watched_found) == 'number' then
  local byte, tonumber, latest = string.byte, tonumber, nil
  for i = 1, plain do
    local lock, value = KEYS[k], ARGV[a]
    local code = byte(plan, 3 * i - 2)
    local ticket = code == 65 and byte(plan, 3 * i) == 52 and ARGV[a + 3] -- "A", with "4" arguments
    if watched_found > 0 then -- only a waiter with nobody before it has no need of the rules of the line
      local first = ticket and try('ZRANGE', KEYS[i], '0', '0')
      if not first or first.err or first[1] and string.sub(first[1], 1, 32) < ticket then
        break
      end
    end
    if code == 78 then -- "N"
      local ttl = ARGV[a + 1]
      local left = not freed[lock] and try('GET', lock) == value and tonumber(try('PTTL', lock))
      if not (left and (left >= ttl + 0 or try('PEXPIRE', lock, ttl) == 1)) then
        break
      end
      replies[i], k, a = YES, k + 2, a + 2
    elseif code == 82 then -- "R"
      if freed[lock] or try('GET', lock) ~= value then
        break
      end
      freed[#freed + 1], freed[lock], replies[i], k, a = lock, i, YES, k + 1, a + 1
    else
      local granted = try('SET', lock, value, 'NX', 'PX', ARGV[a + 1])
      if not (granted and granted.ok) then
        break
      end
      local counter, proposal = KEYS[k + 1], ARGV[a + 2]
      local text = try('SET', counter, proposal, 'GET')
      local fence, last = proposal + 0, tonumber(text or 0)
      if last and fence > last + DAY and not latest then
        latest = (try('TIME')[1] or 0) * 1000000 + DAY
      end
      if not (last and last % 1 == 0 and last < fence and (fence <= last + DAY or fence <= latest)) then
        half_done = { text }
        break
      end
      replies[i], k, a = fence, k + 3, a + (ticket and 4 or 3)
    end
    done = i
  end
  -- Until here, an acquire of a released key has found it taken, and has ended the loop.
  local deleted = #freed > 0 and try('DEL', unpack(freed))
  if type(deleted) == 'table' then
    if string.find(deleted.err, 'READONLY', 1, true) then
      return redis.error_reply(REPLICA)
    end
    for _, lock in ipairs(freed) do
      replies[freed[lock]] = { 'error', deleted.err .. ' (DEL)' }
    end
  end
  if done == size then
    return replies
  end
end

