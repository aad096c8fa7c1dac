-- Reads whole entries, each with its shard's state. It is a script because a full Redis 7.2 or older refuses what MULTI queues.
-- KEYS: for each, the state and the entry. ARGV: 1 if rows are wanted, then each one's view.
-- Returns for each the state, the header, its score, the rows, and 1 if the key is not laid out as an entry is.

local withRows, found = ARGV[1] == '1', {}
for i = 1, #KEYS / 2 do
  local key = KEYS[2 * i]
  local state = redis.pcall('HMGET', KEYS[2 * i - 1], 'e:' .. ARGV[i + 1], 'timeline', 'cursor', 'fresh_at')
  local top = redis.pcall('ZREVRANGE', key, 0, 0, 'WITHSCORES')
  local rows = withRows and top[1] and call('ZRANGE', key, 0, -2) or {}
  local misshapen = top.err or #rows > 0 and call('ZCOUNT', key, 0, 0) < #rows
  found[i] = { state.err and {} or state, top[1] or '', top[2] or '0', rows, misshapen and 1 or 0 }
end
return found
