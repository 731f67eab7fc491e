-- Carries out a batch of orders, one after another. memory.go is the same in Go.
--
-- ARGV[1] holds the orders as script.go packs them, and KEYS their keys, in the
-- order in which they are read here. For each order the reply has what its plan
-- key holds, then, if it ran, three numbers for each check: the count, the
-- milliseconds left, and 1 if the check refused.

local DECIDE, GIVE_BACK = 0, 1
local LARGEST = 4e15

-- MGET reads a key of the wrong type as missing, where GET would fail the batch.
local values, lives = {}, {}
for i, value in ipairs(redis.call('MGET', unpack(KEYS))) do
  values[KEYS[i]] = value
end

local taken = 0
local function next_key()
  taken = taken + 1
  return KEYS[taken]
end

-- Anything but an integer counts as missing, and the next write replaces it.
local function count(key)
  local value = values[key]
  if type(value) == 'string' then
    value = string.find(value, '^%-?%d+$') and math.max(-LARGEST, math.min(tonumber(value), LARGEST))
    values[key] = value
  end
  return value
end

-- What is left of a key's life. A key found without an expiry is given one.
local function life(key, full)
  local left = lives[key] or redis.call('PTTL', key)
  if left < 0 then
    redis.call('PEXPIRE', key, full)
    left = full
  end
  lives[key] = left
  return left
end

local function create(key, value, ms)
  redis.call('SET', key, value, 'PX', ms)
  values[key], lives[key] = value, ms
end

local function update(key, value)
  redis.call('SET', key, value, 'KEEPTTL')
  values[key] = value
end

-- Returns the count, the time left, and whether the check refuses.
local function examine(counter, lock, limit, full, cooldown)
  if lock and values[lock] then
    return limit, life(lock, cooldown), true
  end
  local used = count(counter)
  local left = used and life(counter, full) or full
  used = used or 0
  if used + 1 <= limit then
    return used, left, false
  end
  if not lock then
    return used, left, true
  end
  create(lock, 1, cooldown)
  redis.call('DEL', counter)
  values[counter], lives[counter] = false, nil
  return limit, cooldown, true
end

local packed, at = ARGV[1], 1
local reply, size = {}, 0
local counters = {}

while at <= #packed do
  local action, checks, guarded, expected
  action, checks, guarded, expected, at = struct.unpack('<BBBI4c0', packed, at)
  local found = guarded == 1 and values[next_key()] or ''
  size = size + 1
  reply[size] = found

  local runs, first, refused = found == expected, size + 1, false
  for i = 1, checks do
    local limit, full, cooldown
    limit, full, cooldown, at = struct.unpack('<ddd', packed, at)
    local counter = next_key()
    local lock = cooldown > 0 and next_key()
    if runs then
      local used, left, refuses = 0, 0, false
      if action == DECIDE then
        used, left, refuses = examine(counter, lock, limit, full, cooldown)
      elseif action == GIVE_BACK and (count(counter) or 0) > 0 then
        used = count(counter) - 1
        update(counter, used)
      end
      counters[i], refused = counter, refused or refuses
      reply[size + 1], reply[size + 2], reply[size + 3] = used, left, refuses and 1 or 0
      size = size + 3
    end
  end

  if runs and action == DECIDE and not refused then
    for i = 1, checks do
      local counter, slot = counters[i], first + 3 * (i - 1)
      reply[slot] = reply[slot] + 1
      if values[counter] then
        update(counter, reply[slot])
      else
        create(counter, reply[slot], reply[slot + 1])
      end
    end
  end
end

return reply
