-- Runs a batch of transactions, one after another. memory.go does the same in Go.
--
-- ARGV[1] holds the transactions as redis_script.go packs them, and KEYS their keys, in
-- the order in which they are read here. A transaction's shape is all of it but the
-- keys: its action, its plan and its checks' numbers. Most transactions of a batch
-- share a few shapes, and each is sent once. Identical requests share one transaction.
--
-- A transaction that finds another plan or billing day than it expects is answered with a
-- list of those two. Any other is answered with runs of requests that have the same outcome. A run
-- is its size and then, for each check, the numbers that report() gives.
--
-- A check, c, has its shape's numbers (see read_shape) and its keys: counter, lock and
-- strikes. An action fills in used, left and lock_left. Times are in milliseconds.

local DECIDE, ADJUST, RESET, RAISE = 0, 2, 3, 4 -- action 1 only reads
local PLAIN, CALENDAR = 0, 1 -- kind 2 is sliding
local LARGEST = 4e15
local STRIKE_MEMORY = 10 * 60 * 1000
local call, find, format, sub, type, KEYS = redis.call, string.find, string.format, string.sub, type, KEYS
local pack_struct, unpack_struct = struct.pack, struct.unpack

-- Keys

-- MGET reads a key of the wrong type as missing, where GET would fail the batch.
local values, ttls, stored = {}, {}, call('MGET', unpack(KEYS))
for i = 1, #KEYS do
  values[KEYS[i]] = stored[i]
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

-- The milliseconds until a key expires. A key that has no expiry is given full_ttl,
-- and an expiry beyond max_wait, as an earlier configuration may have set, is shortened.
local function time_left(key, full_ttl, max_wait)
  local left = ttls[key] or call('PTTL', key)
  if left < 0 or (max_wait > 0 and left > max_wait) then
    left = left < 0 and full_ttl or max_wait
    call('PEXPIRE', key, left)
  end
  ttls[key] = left
  return left
end

-- Redis would print a number as a float, which is slow. A batch's numbers mostly repeat.
local as_text = setmetatable({}, { __index = function(known, number)
  known[number] = format('%d', number)
  return known[number]
end })

local function create(key, value, ttl)
  call('SET', key, type(value) == 'number' and as_text[value] or value, 'PX', as_text[ttl])
  values[key], ttls[key] = value, ttl
end

local function update(key, value)
  call('SET', key, type(value) == 'number' and as_text[value] or value, 'KEEPTTL')
  values[key] = value
end

local function delete(key)
  if key then
    call('DEL', key)
    values[key], ttls[key] = false, nil
  end
end

-- Plain counters. Like a window, one is read into a check's used and left.

local plain = {}

function plain.read(c)
  local used = count(c.counter)
  c.used = used or 0
  c.left = used and time_left(c.counter, c.ttl, c.longest_count) or c.ttl
end

function plain.add(c, amount)
  if values[c.counter] then
    update(c.counter, c.used + amount)
  else
    create(c.counter, amount, c.ttl)
  end
end

function plain.give_back(c, requests)
  if c.used > 0 then
    update(c.counter, math.max(0, c.used + requests * c.amount))
  end
end

-- Calendar counters are plain ones whose period is in the key's name. Their expiry
-- only cleans up, so it is looked at, and mended, only when they refuse.

local calendar = { add = plain.add, give_back = plain.give_back }

function calendar.read(c)
  c.used = count(c.counter) or 0
  if c.used + c.amount > c.limit then
    plain.read(c)
  end
end

-- Sliding windows, as memory_window.go explains them. The value is a head (a version, the
-- expiry, the time that the newest group opened, and the total) and the groups,
-- oldest first (the time of the last request, and the count).

local sliding

-- Redis makes each function anew in each call, so these are made only where they are needed.
local function define_sliding()
  local HEAD, HEAD_SIZE, GROUP, GROUP_SIZE = '<Bddd', 25, '<dd', 16
  local GROUPS_IN_WINDOW = 16
  sliding = {}

  local function is_window(value)
    return type(value) == 'string' and #value > HEAD_SIZE and (#value - HEAD_SIZE) % GROUP_SIZE == 0
      and string.byte(value) == 1
  end

  local function save_window(c, total)
    local ttl
    -- Each renewal can cost the key's clock a millisecond, so there is one in a window at most.
    if c.expires_at - c.now < c.ttl then
      ttl = c.expires_at == c.now and c.ttl or 2 * c.ttl
      c.expires_at = c.now + ttl
    end
    local value = pack_struct(HEAD, 1, c.expires_at, c.opened_at, total) .. c.groups
    if ttl then
      create(c.counter, value, ttl)
    else
      update(c.counter, value)
    end
  end

  function sliding.read(c)
    local value = values[c.counter]
    c.used, c.left, c.groups, c.now, c.expires_at = 0, c.ttl, '', c.charged_at, c.charged_at
    if not is_window(value) then
      return
    end
    local _, expires_at, opened_at, total, at = unpack_struct(HEAD, value)
    local newest = unpack_struct(GROUP, value, #value - GROUP_SIZE + 1)
    -- If Redis's clock has been set back, the key's own runs on from its last request.
    local now = expires_at - time_left(c.counter, c.ttl, expires_at - newest)
    while at < #value do
      local last, amount = unpack_struct(GROUP, value, at)
      if last + c.ttl > now then
        break
      end
      total, at = total - amount, at + GROUP_SIZE
    end
    c.used, c.groups, c.now, c.expires_at, c.opened_at = total, sub(value, at), now, expires_at, opened_at

    -- The time left is until this request would fit or, if it fits now, until nothing counts.
    local target = total + c.amount > c.limit and c.limit - c.amount or 0
    while at < #value and total > target and target >= 0 do
      local last, amount = unpack_struct(GROUP, value, at)
      c.left, total, at = last + c.ttl - now, total - amount, at + GROUP_SIZE
    end
  end

  function sliding.add(c, amount)
    local older, in_newest = c.groups, 0
    local is_full = #older > GROUPS_IN_WINDOW * GROUP_SIZE
    if older == '' or ((c.now - c.opened_at) * GROUPS_IN_WINDOW >= c.ttl and not is_full) then
      c.opened_at = c.now
    else
      in_newest = select(2, unpack_struct(GROUP, older, #older - GROUP_SIZE + 1))
      older = sub(older, 1, -GROUP_SIZE - 1)
    end
    c.groups = older .. pack_struct(GROUP, c.now, in_newest + amount)
    save_window(c, c.used + amount)
  end

  -- Takes back a lock, and its strike, that only a charge since given back had caused.
  local function unlock(c)
    if c.lock and values[c.lock] then
      delete(c.lock)
      if c.strikes and (count(c.strikes) or 0) > 0 then
        update(c.strikes, count(c.strikes) - 1)
      end
    end
  end

  function sliding.give_back(c, requests)
    if c.charged_at + c.ttl <= c.now then
      return
    end
    for at = 1, #c.groups, GROUP_SIZE do
      local last, amount = unpack_struct(GROUP, c.groups, at)
      if last >= c.charged_at then
        local change = c.amount * math.min(requests, math.floor(amount / -c.amount))
        if change < 0 then
          c.groups = sub(c.groups, 1, at - 1) .. pack_struct(GROUP, last, amount + change) .. sub(c.groups, at + GROUP_SIZE)
          save_window(c, c.used + change)
          if c.used + change < c.limit then
            unlock(c)
          end
        end
        return
      end
    end
  end

  return sliding
end

-- Actions

local function read(c)
  c.kind.read(c)
  c.lock_left = c.lock and values[c.lock] and math.max(1, time_left(c.lock, c.cooldown, c.longest_lock)) or 0
end

local function lock_out(c)
  c.lock_left = c.cooldown
  if c.strikes then
    local strikes = math.max(0, count(c.strikes) or 0)
    c.lock_left = math.floor(math.min(c.cooldown * c.escalation ^ strikes, c.max_cooldown))
    create(c.strikes, strikes + 1, c.lock_left + STRIKE_MEMORY)
  end
  create(c.lock, 1, c.lock_left)
  if c.kind ~= sliding and values[c.counter] then
    delete(c.counter)
    c.used = 0
  end
end

local function act(action, c, requests)
  if action == RESET then
    delete(c.counter)
    delete(c.lock)
    delete(c.strikes)
    c.used, c.left, c.lock_left = 0, 0, 0
    return
  end
  if action == ADJUST then
    c.kind.read(c)
    if c.amount > 0 then
      c.kind.add(c, requests * c.amount)
    else
      c.kind.give_back(c, requests)
    end
  end
  read(c)
  if action == DECIDE and c.lock and c.may_lock == 1 and c.lock_left == 0 and c.used + c.amount > c.limit then
    lock_out(c)
  elseif action == RAISE and c.used < c.amount then
    c.kind.add(c, c.amount - c.used)
  end
end

-- Input

local packed, position, keys_taken, shapes = ARGV[1], 1, 0, {}

-- Transactions of one shape take turns to use its checks, since making tables is slow.
local function read_shape()
  local shape, check_count = {}, nil
  shape.action, shape.earlier_refusal, shape.cache_keys, shape.expected_plan, shape.expected_day, check_count, position =
    unpack_struct('<BBBI4c0I4c0B', packed, position)
  for i = 1, check_count do
    local c, kind = { now = 0 }, nil
    kind, c.enforcement, c.has_lock, c.may_lock, c.limit, c.amount, c.ttl, c.longest_count, c.charged_at,
      c.cooldown, c.escalation, c.max_cooldown, c.longest_lock, position = unpack_struct('<BBBBddddddddd', packed, position)
    c.kind = kind == PLAIN and plain or kind == CALENDAR and calendar or sliding or define_sliding()
    shape[i] = c
  end
  return shape
end

-- Gives the shape's checks the keys of the next transaction, and returns its cached plan and billing day.
local function take_keys(shape)
  local plan = shape.cache_keys > 0 and values[KEYS[keys_taken + 1]] or ''
  local day = shape.cache_keys > 1 and values[KEYS[keys_taken + 2]] or ''
  local at = keys_taken + shape.cache_keys
  for i = 1, #shape do
    local c = shape[i]
    at = at + 1
    c.counter = KEYS[at]
    if c.has_lock == 1 then
      at = at + 1
      c.lock = KEYS[at]
      if c.escalation > 0 then
        at = at + 1
        c.strikes = KEYS[at]
      end
    end
  end
  keys_taken = at
  return plan, day
end

-- Transactions

local reply, size = {}, 0

-- Reports the count before the run and, where the check has them, the milliseconds
-- left of the count and of the lock, and the time by a window's own clock.
local function report(c)
  size = size + 1
  reply[size] = c.used
  if c.kind ~= calendar then
    size = size + 1
    reply[size] = c.left
  end
  if c.lock then
    size = size + 1
    reply[size] = c.lock_left
  end
  if c.kind == sliding then
    size = size + 1
    reply[size] = c.now
  end
end

-- Charges as many of the requests as fit in every counter, and returns how many.
local function charge(shape, strongest_refusal, requests)
  for i = 1, #shape do
    local c = shape[i]
    -- An enforced refusal charges nothing. A shadow refusal skips only the shadow counters.
    c.is_charged = strongest_refusal < c.enforcement and c.amount > 0
    if c.is_charged and requests > 1 then
      requests = math.min(requests, math.floor((c.limit - c.used) / c.amount))
    end
  end
  for i = 1, #shape do
    local c = shape[i]
    if c.is_charged then
      c.kind.add(c, requests * c.amount)
    end
  end
  return requests
end

-- Answers the first request and all that have the same outcome, and returns how many.
local function answer_run(shape, requests)
  local strongest_refusal, run_at = shape.earlier_refusal, size + 1
  reply[run_at], size = requests, run_at
  for i = 1, #shape do
    local c = shape[i]
    act(shape.action, c, requests)
    report(c)
    if (c.lock_left > 0 or c.used + c.amount > c.limit) and c.enforcement > strongest_refusal then
      strongest_refusal = c.enforcement
    end
  end
  if shape.action == DECIDE then
    reply[run_at] = charge(shape, strongest_refusal, requests)
  end
  return reply[run_at]
end

while position <= #packed do
  local shape_number, requests
  shape_number, requests, position = unpack_struct('<HH', packed, position)
  local shape = shapes[shape_number] or read_shape()
  shapes[shape_number] = shape

  local plan, day = take_keys(shape)
  if plan == shape.expected_plan and day == shape.expected_day then
    while requests > 0 do
      requests = requests - answer_run(shape, requests)
    end
  else
    size = size + 1
    reply[size] = { plan, day }
  end
end

return reply
