-- The Redis sink's two atomic operations. `redis.rs` describes the keys.
-- ARGV: the operation, the TTL in milliseconds (0 for none), and the operation's own arguments.
local index_key, latest_key, expiry_key, state_key = unpack(KEYS)
local operation, ttl_ms = ARGV[1], tonumber(ARGV[2])
local clock = redis.call('TIME')
local now_ms = clock[1] * 1000 + math.floor(clock[2] / 1000)
local expiry_ms = now_ms + ttl_ms
-- The state outlives the rows, so that an expired copy is not taken for a lost one and sent again.
local STATE_GRACE_MS = 365 * 86400 * 1000

local function set_expiry(key, time_ms)
  if ttl_ms > 0 then redis.call('PEXPIREAT', key, string.format('%d', time_ms)) else redis.call('PERSIST', key) end
end

local function set_list_expiry(key)
  set_expiry(key, expiry_ms)
  if ttl_ms > 0 then redis.call('ZADD', expiry_key, expiry_ms, key) end
end

local function remove_from_indexes(key)
  redis.call('ZREM', index_key, key)
  redis.call('ZREM', expiry_key, key)
end

local function remove_expired_lists()
  for _, key in ipairs(redis.call('ZRANGEBYSCORE', expiry_key, '-inf', now_ms)) do remove_from_indexes(key) end
end

local function update_shared_keys()
  local newest_key = redis.call('ZRANGE', index_key, -1, -1)[1]
  redis.call('UNLINK', latest_key)
  if newest_key then redis.call('COPY', newest_key, latest_key) end
  set_expiry(index_key, expiry_ms)
  set_expiry(expiry_key, expiry_ms)
  redis.call('HSET', state_key, 'ttl_ms', ARGV[2], 'written_ms', now_ms)
  set_expiry(state_key, expiry_ms + STATE_GRACE_MS)
end

local function is_list_key(key)
  return string.sub(key, 1, #index_key + 1) == index_key .. ':'
end

-- Claims the keys for a store, and applies a changed TTL. Returns 'foreign', 'empty' or 'populated'.
local function prepare_copy(store_id)
  local owner_id, old_ttl_ms, written_ms = unpack(redis.call('HMGET', state_key, 'store_id', 'ttl_ms', 'written_ms'))
  if owner_id and owner_id ~= store_id then return 'foreign' end
  old_ttl_ms = tonumber(old_ttl_ms)
  local has_expired = old_ttl_ms and old_ttl_ms > 0 and tonumber(written_ms) + old_ttl_ms <= now_ms
  if old_ttl_ms ~= ttl_ms then
    remove_expired_lists()
    local keys = redis.call('ZRANGE', index_key, 0, -1)
    for _, key in ipairs(keys) do
      if not is_list_key(key) then return 'foreign' end
    end
    redis.call('UNLINK', expiry_key)
    for _, key in ipairs(keys) do set_list_expiry(key) end
    update_shared_keys()
  end
  redis.call('HSET', state_key, 'store_id', store_id)
  return (has_expired or redis.call('EXISTS', index_key) == 1) and 'populated' or 'empty'
end

-- Replaces the lists of a time range. From ARGV[5] on, each new list has its score, its key and its staging key.
local function replace_range(start_seconds, end_seconds)
  for index = 7, #ARGV, 3 do
    if redis.call('EXISTS', ARGV[index]) == 0 then return redis.error_reply('ERR a staging key was evicted') end
  end
  remove_expired_lists()
  for _, key in ipairs(redis.call('ZRANGEBYSCORE', index_key, start_seconds, '(' .. end_seconds)) do
    redis.call('UNLINK', key)
    remove_from_indexes(key)
  end
  for index = 5, #ARGV, 3 do
    local score, key, staging_key = unpack(ARGV, index, index + 2)
    redis.call('RENAME', staging_key, key)
    redis.call('ZADD', index_key, score, key)
    set_list_expiry(key)
  end
  update_shared_keys()
  return 'ok'
end

if operation == 'prepare' then return prepare_copy(ARGV[3]) end
return replace_range(ARGV[3], ARGV[4])
