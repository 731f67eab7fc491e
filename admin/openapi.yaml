openapi: 3.0.3
info:
  title: cnpj_ratelimit console
  version: "1"
  description: >-
    The API of the `cnpj_ratelimit_admin` handler. Times are in the limiter's zone. An empty parameter counts as absent,
    and an unknown or repeated one gets a 400.
servers:
  - url: /ratelimit
    description: Wherever the Caddyfile serves the console.
security:
  - bearer: []
  - basic: []

paths:
  /api/events:
    get:
      operationId: listEvents
      summary: List refusals, newest first
      parameters:
        - $ref: "#/components/parameters/since"
        - $ref: "#/components/parameters/until"
        - $ref: "#/components/parameters/layer"
        - $ref: "#/components/parameters/plan"
        - $ref: "#/components/parameters/user_id"
        - $ref: "#/components/parameters/ip"
        - $ref: "#/components/parameters/path"
        - $ref: "#/components/parameters/exact_path"
        - $ref: "#/components/parameters/route"
        - $ref: "#/components/parameters/visitor_id"
        - $ref: "#/components/parameters/shadow"
        - $ref: "#/components/parameters/limit"
        - $ref: "#/components/parameters/cursor"
      responses:
        "200":
          description: A page of events.
          content:
            application/json:
              schema:
                type: object
                additionalProperties: false
                required: [items, next]
                properties:
                  items: {type: array, items: {$ref: "#/components/schemas/Event"}}
                  next: {type: string, nullable: true, description: "The `cursor` of the next page, or null after the last. A slow search may give a short or empty page before that."}
        default: {$ref: "#/components/responses/Problem"}

  /api/events.csv:
    get:
      operationId: exportEvents
      summary: Stream refusals as CSV, newest first
      parameters:
        - $ref: "#/components/parameters/since"
        - $ref: "#/components/parameters/until"
        - $ref: "#/components/parameters/layer"
        - $ref: "#/components/parameters/plan"
        - $ref: "#/components/parameters/user_id"
        - $ref: "#/components/parameters/ip"
        - $ref: "#/components/parameters/path"
        - $ref: "#/components/parameters/exact_path"
        - $ref: "#/components/parameters/route"
        - $ref: "#/components/parameters/visitor_id"
        - $ref: "#/components/parameters/shadow"
        - $ref: "#/components/parameters/rows"
        - $ref: "#/components/parameters/cursor"
      responses:
        "200":
          description: >-
            A header with the names of Event's properties, and a row for each event. An apostrophe stands before
            whatever a spreadsheet could take for a formula. If Postgres fails midway, the connection is broken.
          content:
            text/csv:
              schema: {type: string}
        default: {$ref: "#/components/responses/Problem"}

  /api/top:
    get:
      operationId: listTop
      summary: Rank the values of a column by refusals
      description: >-
        Without `since`, it covers the 24 hours before `until`. `ip` groups IPv6 by /64, as counters do, and `network`
        groups by /24 and /48. Where an exact ranking would take too long, `accuracy` says what was done instead.
      parameters:
        - {name: by, in: query, required: true, schema: {type: string, enum: [ip, network, path, route, plan, user_id, visitor_id]}, example: ip}
        - $ref: "#/components/parameters/since"
        - $ref: "#/components/parameters/until"
        - $ref: "#/components/parameters/layer"
        - $ref: "#/components/parameters/plan"
        - $ref: "#/components/parameters/user_id"
        - $ref: "#/components/parameters/ip"
        - $ref: "#/components/parameters/path"
        - $ref: "#/components/parameters/exact_path"
        - $ref: "#/components/parameters/route"
        - $ref: "#/components/parameters/visitor_id"
        - $ref: "#/components/parameters/shadow"
        - $ref: "#/components/parameters/limit"
      responses:
        "200":
          description: The values, most hits first.
          content:
            application/json:
              schema:
                type: object
                additionalProperties: false
                required: [items, next, accuracy]
                properties:
                  items: {type: array, items: {$ref: "#/components/schemas/Ranked"}}
                  accuracy:
                    type: string
                    enum: [exact, bounded, sampled]
                    description: "`bounded` has exact counts, but may miss a value. `sampled` has estimates."
                  unlisted_at_most: {type: integer, format: int64, description: "With `bounded`, the most hits that a missing value can have."}
                  sample_share: {type: number, description: "With `sampled`, the share of the events that was read, from 0 to 1."}
                  mixed: {type: array, items: {type: string}, description: "The paths or visitors whose hits may include those of others, since a shared row keeps only its first."}
                  next: {type: string, nullable: true, description: Always null.}
        default: {$ref: "#/components/responses/Problem"}

  /api/usage:
    get:
      operationId: listUsage
      summary: Sum a quota's usage for each user and plan
      description: It covers every local day that the period touches. Without `since`, that is the 30 days before `until`.
      parameters:
        - $ref: "#/components/parameters/quota"
        - $ref: "#/components/parameters/since"
        - $ref: "#/components/parameters/until"
        - $ref: "#/components/parameters/user_id"
        - $ref: "#/components/parameters/plan"
        - $ref: "#/components/parameters/usage_order"
        - $ref: "#/components/parameters/usage_by"
        - $ref: "#/components/parameters/limit"
        - $ref: "#/components/parameters/cursor"
      responses:
        "200":
          description: A page of totals, in the order of day, user and plan, unless `order` gives another.
          content:
            application/json:
              schema:
                type: object
                additionalProperties: false
                required: [items, next]
                properties:
                  items: {type: array, items: {$ref: "#/components/schemas/UsageTotal"}}
                  next: {type: string, nullable: true, description: "The `cursor` of the next page, or null after the last."}
        default: {$ref: "#/components/responses/Problem"}

  /api/usage.csv:
    get:
      operationId: exportUsage
      summary: Stream the same totals as CSV
      parameters:
        - $ref: "#/components/parameters/quota"
        - $ref: "#/components/parameters/since"
        - $ref: "#/components/parameters/until"
        - $ref: "#/components/parameters/user_id"
        - $ref: "#/components/parameters/plan"
        - $ref: "#/components/parameters/usage_order"
        - $ref: "#/components/parameters/usage_by"
        - $ref: "#/components/parameters/rows"
        - $ref: "#/components/parameters/cursor"
      responses:
        "200":
          description: A header with the names of UsageTotal's properties, and a row for each total, escaped as in `/api/events.csv`.
          content:
            text/csv:
              schema: {type: string}
        default: {$ref: "#/components/responses/Problem"}

  /api/what-if:
    get:
      operationId: whatIf
      summary: Replay a plan's usage against another limit
      description: >-
        It covers every local day that the period touches, or for a monthly quota every calendar month. Without `since`, the period is
        the 30 days before `until`. Where months follow billing days, the answer is not `exact`. Without `layer`, a limiter that has
        `daily` or `monthly` tries a daily limit.
      parameters:
        - $ref: "#/components/parameters/quota"
        - {name: plan, in: query, required: true, description: A plan of the configuration., schema: {type: string}, example: free}
        - {name: limit, in: query, required: true, description: The limit to try., schema: {type: integer, format: int64, minimum: 0, maximum: 1000000000000000}, example: 150}
        - $ref: "#/components/parameters/since"
        - $ref: "#/components/parameters/until"
      responses:
        "200":
          description: What that limit would have done.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Outcome"}
        default: {$ref: "#/components/responses/Problem"}

  /api/health:
    get:
      operationId: health
      summary: Show the state of the store and the sink, as this instance sees them
      responses:
        "200":
          description: The state, good or bad.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Health"}
        default: {$ref: "#/components/responses/Problem"}

  /api/ready:
    get:
      operationId: ready
      summary: Tell a load balancer whether this instance may take traffic
      security: []
      responses:
        "200": {description: "It has once reached each of its servers, and has its overrides. This then never changes."}
        "503": {description: It has not yet.}

  /api/users/{id}:
    get:
      operationId: userUsage
      summary: Show a user's plan and live usage
      parameters: [$ref: "#/components/parameters/user"]
      responses:
        "200": {$ref: "#/components/responses/Usage"}
        default: {$ref: "#/components/responses/Problem"}

  /api/users/{id}/usage:
    delete:
      operationId: resetUser
      summary: Reset a user's counters, and those that refuse them at an address
      parameters: [$ref: "#/components/parameters/user"]
      responses:
        "204": {$ref: "#/components/responses/Done"}
        default: {$ref: "#/components/responses/Problem"}

  /api/users/{id}/plan:
    delete:
      operationId: dropPlan
      summary: Drop a user's cached plan, so that the next request looks it up
      parameters: [$ref: "#/components/parameters/user"]
      responses:
        "204": {$ref: "#/components/responses/Done"}
        default: {$ref: "#/components/responses/Problem"}

  /api/users/{id}/events:
    delete:
      operationId: eraseUser
      summary: Erase a user's events, daily usage and overrides from Postgres
      parameters: [$ref: "#/components/parameters/user"]
      responses:
        "204": {$ref: "#/components/responses/Done"}
        default: {$ref: "#/components/responses/Problem"}

  /api/ips/{ip}:
    get:
      operationId: ipUsage
      summary: Show an address's live usage, under each plan
      parameters: [$ref: "#/components/parameters/address"]
      responses:
        "200": {$ref: "#/components/responses/Usage"}
        default: {$ref: "#/components/responses/Problem"}

  /api/ips/{ip}/usage:
    delete:
      operationId: resetIP
      summary: Reset an address's counters and locks, and its bar for unknown API keys
      parameters: [$ref: "#/components/parameters/address"]
      responses:
        "204": {$ref: "#/components/responses/Done"}
        default: {$ref: "#/components/responses/Problem"}

  /api/charges:
    post:
      operationId: charge
      summary: Add to a user's counts and recorded usage, exactly once
      description: >-
        After a 503, send the same charge again, to any instance. A reference that this user had within 24 hours adds
        nothing, and with another amount or other layers it is a 409.
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [user_id, layers, amount, reference]
              properties:
                user_id: {type: string, maxLength: 256}
                layers: {type: array, minItems: 1, items: {type: string}, description: Layers that are counted by the user alone.}
                amount: {type: integer, format: int64, minimum: 0, maximum: 1000000000, description: It is added even past the limit.}
                reference: {type: string, maxLength: 256, description: "Your own name for this charge, such as the request's id."}
            example: {user_id: "42", layers: [daily], amount: 17, reference: chat-8f3a}
      responses:
        "200": {$ref: "#/components/responses/Usage"}
        default: {$ref: "#/components/responses/Problem"}

  /api/restore:
    post:
      operationId: restore
      summary: Raise each user's quotas to what is recorded for their current period
      description: It lowers no count, may be repeated, and ends the alarm that Redis has lost its data.
      responses:
        "200":
          description: Done.
          content:
            application/json:
              schema:
                type: object
                additionalProperties: false
                required: [raised]
                properties:
                  raised: {type: integer, format: int64, description: How many counters were lower than their records.}
        default: {$ref: "#/components/responses/Problem"}
    delete:
      operationId: dismissLoss
      summary: End that alarm, and restore nothing
      responses:
        "204": {$ref: "#/components/responses/Done"}
        default: {$ref: "#/components/responses/Problem"}

  /api/counters/lookup:
    post:
      operationId: lookUpCounter
      summary: Show the counter that a layer of your own has for a key
      description: It changes nothing, so the `read_token` may call it. It is a POST to keep the values out of access logs.
      requestBody: {$ref: "#/components/requestBodies/Key"}
      responses:
        "200": {$ref: "#/components/responses/Usage"}
        default: {$ref: "#/components/responses/Problem"}

  /api/counters/reset:
    post:
      operationId: resetCounter
      summary: Reset that counter and its lock
      requestBody: {$ref: "#/components/requestBodies/Key"}
      responses:
        "204": {$ref: "#/components/responses/Done"}
        default: {$ref: "#/components/responses/Problem"}

  /api/overrides:
    get:
      operationId: listOverrides
      summary: List the overrides in force, newest first
      parameters:
        - $ref: "#/components/parameters/user_id"
        - {name: ip, in: query, description: An address or a network. It selects the overrides that overlap it., schema: {type: string}}
        - {name: layer, in: query, description: It selects the overrides that name this layer., schema: {type: string}, example: daily}
        - $ref: "#/components/parameters/cursor"
        - $ref: "#/components/parameters/limit"
      responses:
        "200":
          description: A page of overrides.
          content:
            application/json:
              schema:
                type: object
                additionalProperties: false
                required: [items, next]
                properties:
                  items: {type: array, items: {$ref: "#/components/schemas/Override"}}
                  next: {type: string, nullable: true, description: "The `cursor` of the next page, or null after the last."}
        default: {$ref: "#/components/responses/Problem"}
    post:
      operationId: addOverride
      summary: Change a limit for one user or one network, or add a top-up
      description: It holds at once on this instance, and within 3 s on the others.
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              oneOf: [{required: [limit]}, {required: [extra]}]
              properties:
                user_id: {type: string, nullable: true, maxLength: 256, description: Give this or `ip`. A number is read as its digits.}
                ip: {type: string, nullable: true, description: "An address, or a network in CIDR notation."}
                layer: {type: string, nullable: true, description: "Without it, all layers, and `limit` is then 0, which blocks, `unlimited` or `plan`."}
                limit: {$ref: "#/components/schemas/Limit"}
                extra:
                  type: integer
                  format: int64
                  minimum: 1
                  maximum: 1000000000000000
                  description: In place of `limit`, a top-up. It is added to one user's limit in one quota that counts users.
                reference:
                  type: string
                  nullable: true
                  description: |
                    Names a top-up, in up to 1,024 bytes. A repeat for that user adds nothing, and with another `layer`, `extra`
                    or `until` it is a 409. It is kept for `retention` after the top-up's end.
                until:
                  type: string
                  nullable: true
                  description: |
                    An RFC 3339 time, a date, which is included, or a duration such as `24h` or `30d`. For one user and one quota,
                    `reset` is the end of their current period. Without it, a top-up ends then, and any other override never does.
                note: {type: string, nullable: true, description: "Why, in up to 1,024 bytes."}
            example: {user_id: "42", layer: daily, limit: 1000, until: 30d, note: A trial}
      responses:
        "200":
          description: The top-up that has this `reference`, which may have ended. Nothing was added.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Override"}
        "201":
          description: The new override.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Override"}
        default: {$ref: "#/components/responses/Problem"}

  /api/overrides/{id}:
    delete:
      operationId: endOverride
      summary: End an override
      parameters:
        - {name: id, in: path, required: true, schema: {type: integer, format: int64}, example: 1}
      responses:
        "204": {$ref: "#/components/responses/Done"}
        default: {$ref: "#/components/responses/Problem"}

components:
  securitySchemes:
    bearer: {type: http, scheme: bearer, description: "The console's `token`, or its `read_token`."}
    basic: {type: http, scheme: basic, description: "Either token as the password, with any user name."}

  parameters:
    usage_order:
      name: order
      in: query
      description: "`spent` lists the highest `spent` first. A total that grows between two pages can be missed, so page through past days only."
      schema: {type: string, enum: [spent]}
    usage_by:
      name: by
      in: query
      description: "`day` gives each user and plan a row for each day, with its `day`."
      schema: {type: string, enum: [day]}
    user: {name: id, in: path, required: true, description: "The user's id, percent-encoded.", schema: {type: string, maxLength: 256}, example: "42"}
    address: {name: ip, in: path, required: true, description: "An address, or an IPv6 /64. An IPv6 address stands for its /64.", schema: {type: string}, example: 192.0.2.7}
    since:
      name: since
      in: query
      description: The start, included. An age (`24h`, `30d`), a date, or an RFC 3339 time. With no offset, it is in the limiter's zone. Where days are summed, `7d` is 7 dates, ending today.
      schema: {type: string}
      example: 720h
    until:
      name: until
      in: query
      description: The end, excluded, written like `since`. A date stands for the end of that day.
      schema: {type: string}
      example: "2099-12-31"
    layer: {name: layer, in: query, description: "`daily`, `monthly`, `burst`, `auth`, `api_key`, `blocked`, a layer of your own, or another that some event has, such as `imported`.", schema: {type: string}, example: daily}
    quota:
      name: layer
      in: query
      description: >-
        `daily`, `monthly`, or a layer of your own with a `period`. Dates are then in its zone. By default it is the built-in quota that
        `daily_usage` follows, or else the only quota; with several and none built in, it is required. The usage of a quota that has left the
        configuration can be listed and exported while it has rows.
      schema: {type: string}
      example: daily
    plan: {name: plan, in: query, description: "A plan, or `anon`.", schema: {type: string}, example: free}
    user_id: {name: user_id, in: query, description: A user's id., schema: {type: string}, example: "42"}
    ip: {name: ip, in: query, description: "An address, or a network in CIDR notation.", schema: {type: string}, example: 192.0.2.0/24}
    path: {name: path, in: query, description: The start of the path., schema: {type: string}, example: /api/}
    exact_path: {name: exact_path, in: query, description: The whole path., schema: {type: string}, example: /api/cnpj/1}
    route: {name: route, in: query, description: The configured prefix that matched., schema: {type: string}, example: /api/}
    visitor_id: {name: visitor_id, in: query, description: A visitor's id., schema: {type: string}, example: v-1}
    shadow: {name: shadow, in: query, description: "Only refusals in shadow, or only enforced ones. Default: both.", schema: {type: boolean}, example: false}
    limit: {name: limit, in: query, description: The most items to send., schema: {type: integer, minimum: 1, maximum: 1000, default: 100}, example: 10}
    rows: {name: limit, in: query, description: "The most rows to send. Default: all.", schema: {type: integer, format: int64, minimum: 1}, example: 50000}
    cursor: {name: cursor, in: query, description: The `next` of an earlier answer. Send the same filters with it., schema: {type: string}}

  requestBodies:
    Key:
      required: true
      content:
        application/json:
          schema:
            type: object
            additionalProperties: false
            required: [layer]
            properties:
              layer: {type: string}
              values: {type: array, items: {type: string}, description: "One for each part of the layer's key, in order. A global key takes none."}
          example: {layer: logins, values: [ana@example.com]}

  responses:
    Done:
      description: It is done, also if there was nothing to delete.
    Usage:
      description: Where the client stands now. A layer in which the plan is unlimited is left out, and a block is the layer `blocked`.
      content:
        application/json:
          schema:
            type: object
            additionalProperties: false
            required: [plan, layers]
            properties:
              plan: {type: string, description: "The user's plan, or `anon` for an address. Where it is unknown it is empty, and `layers` has every plan's."}
              plan_is_last_seen: {type: boolean, description: Present where the plan is only that of an earlier request.}
              layers: {type: array, items: {$ref: "#/components/schemas/Counter"}}
              other_refusals:
                type: array
                items: {$ref: "#/components/schemas/Counter"}
                description: Present where a user is refused by counters or blocks that are not their own, such as a lock on their address.
              verdict:
                type: object
                description: What the client's next request would get, as the console's page says it.
                additionalProperties: false
                required: [outcome, text]
                properties:
                  outcome: {type: string, enum: [served, refused, unsure]}
                  text: {type: string, description: A sentence for people. Its words may change.}
                  unchecked:
                    type: array
                    items: {type: string}
                    description: Layers that may still refuse, since their counter depends on an address or a value that only the request has.
                  depends_on_network: {type: boolean, description: "Present where some network has an override, which may change the answer for a user who comes from there."}
    Problem:
      description: |
        - 400: a parameter is bad.
        - 401: the token is missing or wrong.
        - 403: a page of another origin asked for a change, or the `read_token` did.
        - 409: the limiter has as many overrides as it can hold, or a `reference` has been used with other contents.
        - 429: the address has sent too many wrong tokens. `Retry-After` says how long to wait.
        - 501: the route needs Postgres, and events do not go there.
        - 503: Redis or Postgres does not answer.
      content:
        application/json:
          schema:
            type: object
            additionalProperties: false
            required: [error]
            properties:
              error: {type: string, description: The cause and the remedy.}
              parameter: {type: string, description: "With a 400, the parameter at fault."}

  schemas:
    Event:
      type: object
      additionalProperties: false
      required: [id, occurred_at, limiter, layer, user_id, plan, ip, host, method, path, route, visitor_id, hits, shadow]
      properties:
        id: {type: string, format: uuid}
        occurred_at: {type: string, format: date-time}
        limiter: {type: string}
        layer: {type: string}
        user_id: {type: string, nullable: true}
        plan: {type: string}
        ip: {type: string, nullable: true}
        host: {type: string}
        method: {type: string}
        path: {type: string}
        route: {type: string}
        visitor_id: {type: string, nullable: true}
        hits: {type: integer, format: int64, description: How many refusals the row stands for.}
        shadow: {type: boolean}
    Ranked:
      type: object
      additionalProperties: false
      required: [key, hits, clients]
      properties:
        key: {type: string}
        hits: {type: integer, format: int64}
        clients: {type: integer, format: int64, description: "Distinct users, plus distinct addresses of anonymous clients."}
    Outcome:
      type: object
      additionalProperties: false
      required: [users, users_refused, requests_refused, exact]
      properties:
        users: {type: integer, format: int64, description: How many used the plan.}
        users_refused: {type: integer, format: int64, description: How many of them would have been refused at some time.}
        requests_refused: {type: integer, format: int64}
        exact: {type: boolean, description: False if any of it is an estimate.}
        sample_share: {type: number, description: "Present where the plan has too much usage to replay. The counts are then scaled up from this share of its users."}
    Counter:
      type: object
      additionalProperties: false
      required: [layer, used, limit, reset_at, refused, shadow]
      properties:
        layer: {type: string}
        plan: {type: string, description: Absent where the layer counts all plans together.}
        used: {type: integer, format: int64}
        limit: {type: integer, format: int64}
        period_start: {type: string, format: date-time, description: "When a quota's count began. It and `reset_at` are then in the quota's zone."}
        reset_at: {type: string, format: date-time, description: "When the count starts afresh, or the refusal ends."}
        refused: {type: boolean, description: Whether the layer would refuse the next request.}
        shadow: {type: boolean, description: Whether the layer only records its verdict.}
        refused_cost: {type: integer, format: int64, description: "Present where only requests of this cost or more would be refused."}
        ip: {type: string, description: "Present where the counter or the block is that of another address or network than the one asked for."}
        override_id: {type: integer, format: int64, description: Present where an override sets the limit.}
    Limit:
      oneOf:
        - {type: integer, format: int64, minimum: 0, maximum: 1000000000000000}
        - {type: string, enum: [unlimited, plan], description: "`plan` gives one user their plan's own limits in all layers, whatever overrides their network has."}
    Override:
      type: object
      additionalProperties: false
      required: [id, user_id, ip, layer, limit, until, note, created_at, created_by]
      properties:
        id: {type: integer, format: int64}
        user_id: {type: string, nullable: true}
        ip: {type: string, nullable: true}
        layer: {type: string, nullable: true, description: Null for all layers.}
        limit: {nullable: true, description: "A number, `unlimited` or `plan`. It is null in a top-up, and may be in a row that is skipped."}
        extra: {type: integer, format: int64, description: "Present in a top-up, and says what it adds."}
        reference: {type: string, description: Present where the top-up was given one.}
        until: {type: string, format: date-time, nullable: true}
        note: {type: string}
        created_at: {type: string, format: date-time}
        created_by: {type: string, description: "`token`, `user <id>`, or the database role that wrote the row."}
        superseded_by: {type: integer, description: The id of an override for the same user or network that leaves this one without effect.}
        skipped: {type: string, description: "Present where the row is wrong, and says why it is not applied."}
    UsageTotal:
      type: object
      additionalProperties: false
      required: [user_id, plan, admitted, refused, spent, refunded]
      properties:
        day: {type: string, format: date, description: Present with `by=day`.}
        user_id: {type: string}
        plan: {type: string}
        admitted: {type: integer, format: int64, description: Requests that the quota let in.}
        refused: {type: integer, format: int64, description: "Requests that it refused, or in shadow would have."}
        spent: {type: integer, format: int64, description: "Units of quota charged, before refunds."}
        refunded: {type: integer, format: int64}
    Health:
      type: object
      additionalProperties: false
      required: [ok, limiter, store, sink, events, timezone, limits, limits_differ, warnings, handlers]
      properties:
        ok: {type: boolean, description: "Whether the store, the sink, the lookups and the overrides all work, and no data is lost. Other warnings do not change it."}
        data_lost: {type: boolean, description: "Present from when Redis is found to have lost its data, until that is restored or dismissed."}
        limiter: {type: string}
        store: {$ref: "#/components/schemas/Server"}
        sink: {$ref: "#/components/schemas/Server"}
        events:
          type: object
          description: This instance's totals, in refusals.
          additionalProperties: false
          required: [written, waiting, spooled, dropped]
          properties:
            written: {type: integer, format: int64}
            waiting: {type: integer, format: int64}
            spooled: {type: integer, format: int64}
            dropped: {type: integer, format: int64}
        timezone: {type: string}
        limits: {type: array, items: {type: string}, description: "Each rule in force, as a line for people to read."}
        limits_differ: {type: boolean, description: Whether handlers of this limiter have different rules for one layer.}
        lookups: {$ref: "#/components/schemas/Server"}
        overrides: {$ref: "#/components/schemas/Server"}
        warnings: {type: array, items: {type: string}, description: "What is wrong with the set-up, each with its remedy."}
        handlers:
          type: array
          description: Each handler's requests on this instance, since the configuration was loaded.
          items:
            type: object
            additionalProperties: false
            required: [name, hosts, requests, layers]
            properties:
              name: {type: string, description: "The handler's label in the metrics, such as `:443#1`."}
              hosts: {type: array, items: {type: string}}
              requests: {type: integer, format: int64}
              layers:
                type: array
                items:
                  type: object
                  additionalProperties: false
                  required: [layer, covered]
                  properties:
                    layer: {type: string}
                    covered: {type: integer, format: int64}
    Server:
      type: object
      additionalProperties: false
      required: [kind, ok]
      properties:
        kind: {type: string, description: "`memory` or `redis` for the store, `log` or `postgres` for the sink, and `postgres` for the others."}
        ok: {type: boolean}
        error: {type: string}
