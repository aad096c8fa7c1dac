-- Reads pieces of entries, each with its shard's state. It writes nothing, so a full Redis runs it.
-- KEYS: for each read, the state and the entry. ARGV: for each read, the values that readPiece takes.
-- Returns a piece for each of the first reads: it stops early rather than hold Redis for long.
local pcall = redis.pcall
local VALUES_A_READ, BYTES_A_CALL = 7, 1048576
local FIRST_ROWS, MOST_ROWS = 8, 256
local handled = 0

-- Returns up to so many rows that fit the bytes, and 1 if it stopped for want of bytes.
-- Sizes are not known until rows are fetched, so it fetches a few, and then more by their average.
local function readRows(key, command, from, to, wanted, mostBytes, leastRows)
  local rows, count, bytes, step = {}, 0, 0, FIRST_ROWS
  while count < wanted do
    step = math.min(step, wanted - count)
    local fetched = call(command, key, from, to, 'LIMIT', 0, step)
    for i = 1, #fetched do handled = handled + #fetched[i] end
    for i = 1, #fetched do
      bytes = bytes + #fetched[i]
      if bytes > mostBytes and count >= leastRows then return rows, 1 end
      count = count + 1
      rows[count] = fetched[i]
    end
    if #fetched < step then break end
    from = '(' .. rows[count]
    local fitting = math.floor(math.max(0, mostBytes - bytes) * count / math.max(1, bytes))
    step = math.min(4 * step, MOST_ROWS, fitting + 1)
  end
  return rows, 0
end

local function readPiece(stateKey, key, view, command, from, to, wanted, mostBytes, leastRows)
  local state = pcall('HMGET', stateKey, 'e:' .. view, 'timeline', 'cursor', 'fresh_at')
  if state.err then state = {} end
  local top = pcall('ZREVRANGE', key, '0', '0', 'WITHSCORES')
  local entryOfEpoch = state[1] and '~E ' .. state[1] .. ' '
  if not entryOfEpoch or not top[1] or string.sub(top[1], 1, #entryOfEpoch) ~= entryOfEpoch then
    return { state, '', '', {}, 0 }
  end
  local rows, cut = readRows(key, command, from, to, tonumber(wanted), tonumber(mostBytes), tonumber(leastRows))
  return { state, top[1], top[2], rows, cut }
end

local pieces = {}
for i = 1, #KEYS / 2 do
  local last = i * VALUES_A_READ
  pieces[i] = readPiece(KEYS[2 * i - 1], KEYS[2 * i], unpack(ARGV, last - VALUES_A_READ + 1, last))
  if handled > BYTES_A_CALL then break end
end
return pieces
