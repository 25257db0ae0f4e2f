-- Stores session states and notifies the followers, in one step.
-- KEYS: the bucket of each entry, then the stream of changes.
-- ARGV: the entries, then their states packed for the stream, the writer's name and the stream's length.
--
-- A bucket is the size at which to compact it, then entries: a key and a state, each behind its length.
-- A state begins with a version byte and a time. One that ends there removes its session.

-- Keeps each session's newest state. That need not be the last written, if a writer was disconnected.
local function compact(name, bucket)
  local indexes, times, entries, offset = {}, {}, {}, 5
  while offset <= #bucket do
    local key, length, state = struct.unpack('>I4c0I4', bucket, offset)
    local time = struct.unpack('>I8', bucket, state + 1)
    local index = indexes[key] or #entries + 1
    if time >= (times[index] or 0) then
      indexes[key], times[index] = index, time
      entries[index] = length > 9 and string.sub(bucket, offset, state + length - 1) or ''
    end
    offset = state + length
  end
  local kept = table.concat(entries)
  redis.call('SET', name, struct.pack('>I4', #kept * 2 + 1024) .. kept)
end

local count = #KEYS - 1
for i = 1, count do
  local limit = redis.call('GETRANGE', KEYS[i], 0, 3)
  if limit == '' then
    compact(KEYS[i], '....' .. ARGV[i])
  elseif redis.call('APPEND', KEYS[i], ARGV[i]) > struct.unpack('>I4', limit) then
    compact(KEYS[i], redis.call('GET', KEYS[i]))
  end
end
local states, writer, length = unpack(ARGV, count + 1)
if states ~= '' then
  redis.call('XADD', KEYS[#KEYS], 'MAXLEN', '~', length, '*', writer, states)
end
