"""The sink's Lua scripts. APPLY applies a parcel and advances its writer's marker, as one step.

Its KEYS are the markers' hash, then each row's key. ARGV is a JSON object of settings, then
`width` cells for each row. A cell is empty for NULL, or else '=' and its bytes.

It returns how many of the writer's parcels had been applied before. If keys hold the wrong type,
it changes nothing and returns their rows' numbers instead, since a script cannot be rolled back.
"""

MARKERS = "tailrace:commits:"
"""Begins the key of every hash of markers."""

SCAN_FIELDS = """
local keys, fields, waiting, cursors = {}, {}, {}, {}
for place, key in ipairs(KEYS) do
  local page = redis.call('HSCAN', key, ARGV[place], 'COUNT', math.ceil(10000 / #KEYS))
  for at = 1, #page[2], 2 do keys[#keys + 1], fields[#fields + 1] = key, page[2][at] end
  if page[1] ~= '0' then waiting[#waiting + 1], cursors[#cursors + 1] = key, page[1] end
end
return {keys, fields, waiting, cursors}
"""
"""Takes hashes and a cursor for each. Returns a page of their fields, and where to go on."""

PROBE = "return redis.call('HGET', KEYS[1], 'attempt')"

APPLY = """
local job = cjson.decode(ARGV[1])
local attempt = tonumber(redis.call('HGET', KEYS[1], 'attempt') or 0)
local applied = tonumber(redis.call('HGET', KEYS[1], job.writer) or 0)
-- An attempt commits only after all that earlier ones had to.
if attempt > job.attempt then return job.number end
if applied >= job.number then return applied end

local shape, names, width = job.shape, job.names, job.width
if shape == 'field' or shape == 'list' then
  local wrong, wanted = {}, shape == 'list' and 'list' or 'hash'
  for row = 0, #KEYS - 2 do
    local kind = redis.call('TYPE', KEYS[row + 2]).ok
    if kind ~= wanted and kind ~= 'none' then wrong[#wrong + 1] = row end
  end
  if #wrong > 0 then return wrong end
end

-- A full server refuses only a script's first write, and never a deletion.
redis.call('HSETNX', KEYS[1], 'attempt', attempt)
for row = 0, #KEYS - 2 do
  local key, at = KEYS[row + 2], 2 + row * width
  local cell = ARGV[at]
  if shape == 'string' then
    if cell == '' then redis.call('DEL', key) else redis.call('SET', key, cell:sub(2)) end
  elseif shape == 'field' then
    local field = ARGV[at + 1]:sub(2)
    if cell == '' then redis.call('HDEL', key, field)
    else redis.call('HSET', key, field, cell:sub(2)) end
  elseif shape == 'list' then
    redis.call(job.push, key, cell:sub(2))
    if job.trim then redis.call('LTRIM', key, job.trim[1], job.trim[2]) end
  else
    redis.call('DEL', key)
    for place, name in ipairs(names) do
      cell = ARGV[at + place - 1]
      if cell ~= '' then redis.call('HSET', key, name, cell:sub(2)) end
    end
  end
  if job.ttl then redis.call('EXPIRE', key, job.ttl) end
end

if attempt < job.attempt then redis.call('DEL', KEYS[1]) end
redis.call('HSET', KEYS[1], 'attempt', job.attempt, job.writer, job.number)
return applied
"""
