-- Replaces records if they all have the versions expected.
-- After these, each record has a key and three arguments: the version expected, the value (empty
-- to delete) and its items, one a line.
local receipt, items = KEYS[1], KEYS[2]
local version, receiptLife, channel = ARGV[1], ARGV[2], ARGV[3]
local any = '1' -- store.Any

-- Renewing the receipt is a write, so a WAIT that follows a repeat covers the first try too.
if redis.call('EXISTS', receipt) == 1 then
  redis.call('PEXPIRE', receipt, receiptLife)
  return {'saved'}
end
for i = 1, #KEYS - 2 do
  local expected = ARGV[3 * i + 1]
  if expected ~= any and expected ~= (redis.call('HGET', KEYS[2 + i], 'version') or '0') then
    return {'stale'}
  end
end

local function lines(text)
  return string.gmatch(text or '', '[^\n]+')
end

local news = {}
for i = 1, #KEYS - 2 do
  local key, value, placed = KEYS[2 + i], ARGV[3 * i + 2], ARGV[3 * i + 3]
  local left = {}
  for item in lines(redis.call('HGET', key, 'items')) do
    left[item] = true
  end
  -- A full Redis lets a script go on that began by deleting, so accepted work can be finished.
  redis.call('DEL', key)
  if value ~= '' then
    redis.call('HSET', key, 'version', version, 'value', value, 'items', placed)
    for item in lines(placed) do
      if not left[item] then
        redis.call('ZADD', items, 0, item)
      end
      left[item] = nil
      table.insert(news, item)
    end
  end
  for item in pairs(left) do
    redis.call('ZREM', items, item)
  end
end
redis.call('SET', receipt, '', 'PX', receiptLife)
if #news > 0 then
  redis.call('PUBLISH', channel, table.concat(news, '\n'))
end
return {'saved'}
