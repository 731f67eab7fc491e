-- Carries out a batch of orders, one after another. memory.go is the same in Go.
--
-- ARGV[1] holds the orders as script.go packs them, and KEYS their keys, in the
-- order in which they are read here. One order may stand for several requests.
--
-- For each order the reply has what its plan key holds. If it ran, there follows,
-- for each run of requests that fared alike, their number and then three numbers
-- for each check: the count before them, the milliseconds left, and 1 if it refused.

local DECIDE, LOOK, GIVE_BACK, RESET = 0, 1, 2, 3
local LARGEST = 4e15
local STRIKE_MEMORY = 10 * 60 * 1000
local call, find, format, type, unpack_struct, KEYS = redis.call, string.find, string.format, type, struct.unpack, KEYS

-- MGET reads a key of the wrong type as missing, where GET would fail the batch.
local values, lives, stored = {}, {}, call('MGET', unpack(KEYS))
for i = 1, #KEYS do
  values[KEYS[i]] = stored[i]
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
    value = find(value, '^%-?%d+$') and value + 0
    if value and (value > LARGEST or value < -LARGEST) then
      value = value > 0 and LARGEST or -LARGEST
    end
    values[key] = value
  end
  return value
end

-- What is left of a key's life. A key found without an expiry is given one.
local function life(key, full)
  local left = lives[key] or call('PTTL', key)
  if left < 0 then
    call('PEXPIRE', key, full)
    left = full
  end
  lives[key] = left
  return left
end

-- Redis would print a number as a float, which is slow.
local function digits(n)
  return format('%d', n)
end

local function create(key, value, ms)
  call('SET', key, digits(value), 'PX', digits(ms))
  values[key], lives[key] = value, ms
end

local function update(key, value)
  call('SET', key, digits(value), 'KEEPTTL')
  values[key] = value
end

local function delete(key)
  if key then
    call('DEL', key)
    values[key], lives[key] = false, nil
  end
end

-- Each action takes a check, and returns its count, the time left, and whether it refuses.
local actions = {}

actions[LOOK] = function(c)
  if c.lock and values[c.lock] then
    return c.limit, life(c.lock, c.cooldown), true
  end
  local used = count(c.counter)
  return used or 0, used and life(c.counter, c.life) or c.life, (used or 0) + c.cost > c.limit
end

actions[DECIDE] = function(c)
  local used, left, refuses = actions[LOOK](c)
  if not refuses or not c.lock or values[c.lock] then
    return used, left, refuses
  end
  left = c.cooldown
  if c.strikes then
    local strikes = math.max(0, count(c.strikes) or 0)
    left = math.floor(math.min(left * c.escalation ^ strikes, c.max_cooldown))
    create(c.strikes, strikes + 1, left + STRIKE_MEMORY)
  end
  create(c.lock, 1, left)
  delete(c.counter)
  return c.limit, left, true
end

actions[GIVE_BACK] = function(c)
  if (count(c.counter) or 0) > 0 then
    update(c.counter, math.max(0, count(c.counter) - c.cost))
  end
  return count(c.counter) or 0, 0, false
end

actions[RESET] = function(c)
  delete(c.counter)
  delete(c.lock)
  delete(c.strikes)
  return 0, 0, false
end

local packed, at = ARGV[1], 1

-- Every order fills the same few tables, since garbage is dear here.
local checks = {}
local function read_check(i)
  local c = checks[i] or {}
  checks[i] = c
  c.force, c.limit, c.cost, c.life, c.cooldown, c.escalation, c.max_cooldown, at = unpack_struct('<Bdddddd', packed, at)
  c.counter = next_key()
  c.lock = c.cooldown > 0 and next_key()
  c.strikes = c.lock and c.escalation > 0 and next_key()
end

local reply, size = {}, 0

-- Serves as many of the requests as fare like the first, and returns how many.
local function serve(action, veto, length, requests)
  for i = 1, length do
    local c = checks[i]
    local used, left, refuses = actions[action](c)
    if refuses and c.force > veto then
      veto = c.force
    end
    c.used = used
    reply[size + 3 * i - 1], reply[size + 3 * i], reply[size + 3 * i + 1] = used, left, refuses and 1 or 0
  end

  for i = 1, requests > 1 and length or 0 do
    local c = checks[i]
    if veto < c.force then
      requests = math.min(requests, math.floor((c.limit - c.used) / c.cost))
    end
  end
  for i = 1, action == DECIDE and length or 0 do
    local c = checks[i]
    if veto < c.force and values[c.counter] then
      update(c.counter, c.used + requests * c.cost)
    elseif veto < c.force then
      create(c.counter, requests * c.cost, c.life)
    end
  end

  reply[size + 1], size = requests, size + 1 + 3 * length
  return requests
end

while at <= #packed do
  local action, requests, veto, length, guarded, expected
  action, requests, veto, length, guarded, expected, at = unpack_struct('<BHBBBI4c0', packed, at)
  local found = guarded == 1 and values[next_key()] or ''
  for i = 1, length do
    read_check(i)
  end
  size = size + 1
  reply[size] = found
  while found == expected and requests > 0 do
    requests = requests - serve(action, veto, length, requests)
  end
end

return reply
