-- Companion keys that hold something which this library did not write.

local function is_wrong_type(reply)
  return type(reply) == 'table' and reply.err ~= nil and string.find(reply.err, 'WRONGTYPE', 1, true) ~= nil
end

-- Tests by the kind of companion. They use no command that the lock does not, so that any ACL will do.
local is_damaged = {}

function is_damaged.line(key)
  return is_wrong_type(try('ZRANGE', key, 0, 0)) -- a place that makes no sense counts as lapsed
end

function is_damaged.barred(key)
  return is_wrong_type(try('SISMEMBER', key, ''))
end

function is_damaged.shadows(key)
  return is_wrong_type(try('HGET', key, ''))
end

function is_damaged.fence(key)
  local text = try('GET', key)
  return is_wrong_type(text) or type(text) == 'string' and not counter_in(text)
end

function is_damaged.holders(key)
  local members = try('ZRANGE', key, 0, -1, 'WITHSCORES')
  for i = 1, #members, 2 do
    local in_place = is_holder(members[i]) or is_mark(members[i]) and i + 1 < #members -- a mark sorts before its holder
    if not (in_place and string.find(members[i + 1], '^%d+$')) then
      return true
    end
  end
  return is_wrong_type(members)
end

-- Lists the damaged companions of an operation: the shadows, its line, and its keys after the lock key.
function damaged_companions(line, first, last)
  local found = {}
  for _, key in ipairs({ SHADOWS, line, unpack(KEYS, first + 1, last) }) do
    local test = is_damaged[string.match(key, '^{%w+}(%a+)', #stem + 1)]
    if test and test(key) then
      found[#found + 1] = key
    end
  end
  return found
end

-- Clean: the first step of a forced release. It deletes the damaged companions, and a placeholder that
-- is left with no holders.
function ops.C(line, k)
  local lock, holders = KEYS[k], KEYS[k + 1]
  for _, key in ipairs(damaged_companions(line, k, k + 3)) do
    call('DEL', key)
  end
  if is_placeholder(content_of(lock)) and call('EXISTS', holders) == 0 then
    call('DEL', lock)
  end
  return YES
end
