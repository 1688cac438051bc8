openapi: 3.1.0
info:
  title: varve
  version: "1"
  description: >-
    The operations of the varve command. An answer has the same JSON as the command's --json.
    A POINT is an LSN, a time with its zone, "10 minutes ago", xid:N or a restore point's name.
servers:
  - url: /api/v1
security:
  - token: []

paths:
  /status:
    get:
      operationId: getStatus
      tags: [sidecar]
      summary: The sidecar and its branches, as in "varve status"
      responses:
        "200":
          description: The status
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Status"}
        default: {$ref: "#/components/responses/Failure"}
  /doctor:
    post:
      operationId: runDoctor
      tags: [sidecar]
      summary: Run "varve doctor", for administrators
      description: >-
        The operation's result is a list of Finding.
      responses:
        "202": {$ref: "#/components/responses/Accepted"}
        default: {$ref: "#/components/responses/Failure"}
  /tenants:
    get:
      operationId: listTenants
      tags: [tenants]
      summary: The tenants, by name
      parameters:
        - $ref: "#/components/parameters/limit"
        - $ref: "#/components/parameters/after"
      responses:
        "200":
          description: A page of them
          content:
            application/json:
              schema: {type: array, items: {$ref: "#/components/schemas/Tenant"}}
        default: {$ref: "#/components/responses/Failure"}
    post:
      operationId: createTenant
      tags: [tenants]
      summary: Make a new, empty cluster, for administrators
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/NewTenant"}
      responses:
        "202": {$ref: "#/components/responses/Accepted"}
        default: {$ref: "#/components/responses/Failure"}
  /tenants/{tenant}:
    parameters:
      - $ref: "#/components/parameters/tenant"
    get:
      operationId: getTenant
      tags: [tenants]
      summary: One tenant
      responses:
        "200":
          description: The tenant
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Tenant"}
        default: {$ref: "#/components/responses/Failure"}
    patch:
      operationId: updateTenant
      tags: [tenants]
      summary: Change its settings. A shorter retention discards history.
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/TenantChange"}
      responses:
        "200":
          description: The tenant
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Tenant"}
        default: {$ref: "#/components/responses/Failure"}
    delete:
      operationId: deleteTenant
      tags: [tenants]
      summary: Delete it with all its branches, for administrators
      parameters:
        - $ref: "#/components/parameters/force"
      responses:
        "202": {$ref: "#/components/responses/Accepted"}
        default: {$ref: "#/components/responses/Failure"}
  /tenants/{tenant}/activity:
    parameters:
      - $ref: "#/components/parameters/tenant"
    get:
      operationId: getActivity
      tags: [tenants]
      summary: Its counters, since it was opened
      responses:
        "200":
          description: The counters
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Activity"}
        default: {$ref: "#/components/responses/Failure"}
  /tenants/{tenant}/diff:
    parameters:
      - $ref: "#/components/parameters/tenant"
    post:
      operationId: diff
      tags: [history]
      summary: Compare two branches or moments
      description: >-
        The operation's result is a Diff, or with sql, a Script.
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/DiffRequest"}
      responses:
        "202": {$ref: "#/components/responses/Accepted"}
        default: {$ref: "#/components/responses/Failure"}
  /tenants/{tenant}/branches:
    parameters:
      - $ref: "#/components/parameters/tenant"
    get:
      operationId: listBranches
      tags: [branches]
      summary: The branches, by name
      parameters:
        - $ref: "#/components/parameters/limit"
        - $ref: "#/components/parameters/after"
      responses:
        "200":
          description: A page of them
          content:
            application/json:
              schema: {type: array, items: {$ref: "#/components/schemas/Branch"}}
        default: {$ref: "#/components/responses/Failure"}
    post:
      operationId: createBranch
      tags: [branches]
      summary: Make a branch. It can be retried.
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/NewBranch"}
      responses:
        "201":
          description: The new branch
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Branch"}
        "200":
          description: The one that an earlier try made
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Branch"}
        default: {$ref: "#/components/responses/Failure"}
  /tenants/{tenant}/branches/{branch}:
    parameters:
      - $ref: "#/components/parameters/tenant"
      - $ref: "#/components/parameters/branch"
    get:
      operationId: getBranch
      tags: [branches]
      summary: One branch
      responses:
        "200":
          description: The branch
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Branch"}
        default: {$ref: "#/components/responses/Failure"}
    patch:
      operationId: updateBranch
      tags: [branches]
      summary: Protect it, or change its expiry
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/BranchChange"}
      responses:
        "200":
          description: The branch
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Branch"}
        default: {$ref: "#/components/responses/Failure"}
    delete:
      operationId: deleteBranch
      tags: [branches]
      summary: Delete it
      parameters:
        - $ref: "#/components/parameters/force"
        - {name: if_exists, in: query, schema: {type: boolean}, description: It is no error if it is gone}
      responses:
        "204": {description: Done}
        default: {$ref: "#/components/responses/Failure"}
  /tenants/{tenant}/branches/{branch}/reset:
    parameters:
      - $ref: "#/components/parameters/tenant"
      - $ref: "#/components/parameters/branch"
    post:
      operationId: resetBranch
      tags: [branches]
      summary: Discard its own history, and give it its parent's head
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/ResetRequest"}
      responses:
        "202": {$ref: "#/components/responses/Accepted"}
        default: {$ref: "#/components/responses/Failure"}
  /tenants/{tenant}/branches/{branch}/restore:
    parameters:
      - $ref: "#/components/parameters/tenant"
      - $ref: "#/components/parameters/branch"
    post:
      operationId: restoreBranch
      tags: [branches]
      summary: Rewind it, and keep its old head as a branch
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/RestoreRequest"}
      responses:
        "202": {$ref: "#/components/responses/Accepted"}
        default: {$ref: "#/components/responses/Failure"}
  /tenants/{tenant}/branches/{branch}/url:
    parameters:
      - $ref: "#/components/parameters/tenant"
      - $ref: "#/components/parameters/branch"
    post:
      operationId: getUrl
      tags: [branches]
      summary: The router's URL for it, or for a past moment
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/UrlRequest"}
      responses:
        "200":
          description: The URL
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Url"}
        default: {$ref: "#/components/responses/Failure"}
  /tenants/{tenant}/branches/{branch}/servers:
    parameters:
      - $ref: "#/components/parameters/tenant"
      - $ref: "#/components/parameters/branch"
    get:
      operationId: listServers
      tags: [servers]
      summary: Those that the sidecar runs for it and its past
      responses:
        "200":
          description: The servers
          content:
            application/json:
              schema: {type: array, items: {$ref: "#/components/schemas/Server"}}
        default: {$ref: "#/components/responses/Failure"}
    post:
      operationId: startServer
      tags: [servers]
      summary: Start its server, for administrators
      responses:
        "204": {description: The router has woken it}
        "202": {$ref: "#/components/responses/Accepted"}
        default: {$ref: "#/components/responses/Failure"}
    delete:
      operationId: stopServer
      tags: [servers]
      summary: Stop its server, for administrators
      responses:
        "202": {$ref: "#/components/responses/Accepted"}
        default: {$ref: "#/components/responses/Failure"}
  /tenants/{tenant}/branches/{branch}/log:
    parameters:
      - $ref: "#/components/parameters/tenant"
      - $ref: "#/components/parameters/branch"
    get:
      operationId: listCommits
      tags: [history]
      summary: Its commits, as in "varve log"
      parameters:
        - $ref: "#/components/parameters/limit"
        - $ref: "#/components/parameters/after"
        - $ref: "#/components/parameters/since"
        - $ref: "#/components/parameters/until"
        - $ref: "#/components/parameters/table"
        - {name: database, in: query, schema: {type: string}}
        - {name: kind, in: query, schema: {type: string}, description: "Any of ddl,insert,update,delete,truncate"}
        - {name: min_rows, in: query, schema: {type: integer, default: 0}}
        - {name: all, in: query, schema: {type: boolean}, description: Also those such as autovacuum's}
        - {name: order, in: query, schema: {type: string, enum: [oldest, newest], default: oldest}}
      responses:
        "200":
          description: A page of them
          content:
            application/json:
              schema: {type: array, items: {$ref: "#/components/schemas/Commit"}}
        default: {$ref: "#/components/responses/Failure"}
  /tenants/{tenant}/branches/{branch}/chart:
    parameters:
      - $ref: "#/components/parameters/tenant"
      - $ref: "#/components/parameters/branch"
    get:
      operationId: getChart
      tags: [history]
      summary: How many rows were written when
      description: >-
        Each call reads more of the WAL, from the newest back. Ask again until progress is 1.
      parameters:
        - $ref: "#/components/parameters/since"
        - $ref: "#/components/parameters/until"
        - $ref: "#/components/parameters/table"
        - {name: bars, in: query, schema: {type: integer, minimum: 1, maximum: 1000, default: 120}}
      responses:
        "200":
          description: The chart
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Chart"}
        default: {$ref: "#/components/responses/Failure"}
  /tenants/{tenant}/branches/{branch}/undo:
    parameters:
      - $ref: "#/components/parameters/tenant"
      - $ref: "#/components/parameters/branch"
    post:
      operationId: undo
      tags: [history]
      summary: Take transactions back
      description: >-
        Without apply, it is rehearsed on a copy, and the operation's result is a Script.
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/UndoRequest"}
      responses:
        "202": {$ref: "#/components/responses/Accepted"}
        default: {$ref: "#/components/responses/Failure"}
  /operations/{id}:
    parameters:
      - $ref: "#/components/parameters/id"
    get:
      operationId: getOperation
      tags: [operations]
      summary: How far a long operation has got
      responses:
        "200":
          description: The operation
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Operation"}
        default: {$ref: "#/components/responses/Failure"}
    delete:
      operationId: cancelOperation
      tags: [operations]
      summary: Cancel it
      responses:
        "204": {description: Done}
        default: {$ref: "#/components/responses/Failure"}
  /tokens:
    get:
      operationId: listTokens
      tags: [tokens]
      summary: The tokens, by id, for administrators
      parameters:
        - $ref: "#/components/parameters/limit"
        - $ref: "#/components/parameters/after"
      responses:
        "200":
          description: A page of them
          content:
            application/json:
              schema: {type: array, items: {$ref: "#/components/schemas/Token"}}
        default: {$ref: "#/components/responses/Failure"}
    post:
      operationId: createToken
      tags: [tokens]
      summary: Make one, for administrators
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/NewToken"}
      responses:
        "201":
          description: The token with its secret
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Token"}
        default: {$ref: "#/components/responses/Failure"}
  /tokens/{id}:
    parameters:
      - $ref: "#/components/parameters/id"
    delete:
      operationId: revokeToken
      tags: [tokens]
      summary: End it with its calls and sessions, for administrators
      responses:
        "204": {description: Done}
        default: {$ref: "#/components/responses/Failure"}
  /session:
    get:
      operationId: getSession
      tags: [sessions]
      summary: Who the caller is
      responses:
        "200":
          description: The caller
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Session"}
        "204": {description: Nobody has signed in}
        default: {$ref: "#/components/responses/Failure"}
    post:
      operationId: signIn
      tags: [sessions]
      summary: Trade a token for the console's cookie
      responses:
        "204": {description: The cookie counts only together with this answer's header Varve-Session}
        default: {$ref: "#/components/responses/Failure"}
    delete:
      operationId: signOut
      tags: [sessions]
      summary: End that cookie's session
      responses:
        "204": {description: Done}
        default: {$ref: "#/components/responses/Failure"}

components:
  securitySchemes:
    token: {type: http, scheme: bearer, description: From "varve token create"}

  parameters:
    tenant: {name: tenant, in: path, required: true, schema: {type: string}}
    branch: {name: branch, in: path, required: true, schema: {type: string}}
    id: {name: id, in: path, required: true, schema: {type: string}}
    limit:
      name: limit
      in: query
      description: If there are more, the header Link leads to the next page.
      schema: {type: integer, minimum: 1, maximum: 1000, default: 100}
    after:
      name: after
      in: query
      description: The name, id or LSN of the last page's last item.
      schema: {type: string}
    since: {name: since, in: query, description: A POINT, schema: {type: string}}
    until: {name: until, in: query, description: A POINT, schema: {type: string}}
    table: {name: table, in: query, description: With its partitions, schema: {type: string}}
    force: {name: force, in: query, description: Stop running servers, schema: {type: boolean}}

  responses:
    Accepted:
      description: It has begun. Poll the header Location until it is no longer running.
      content:
        application/json:
          schema: {$ref: "#/components/schemas/Operation"}
    Failure:
      description: A failure
      content:
        application/json:
          schema: {$ref: "#/components/schemas/Error"}

  schemas:
    Error:
      type: object
      additionalProperties: false
      required: [code, message, hint]
      properties:
        code: {type: string, description: "gRPC's, such as not_found"}
        message: {type: string}
        hint: {type: [string, "null"]}
    Operation:
      type: object
      additionalProperties: false
      required: [id, command, state, started, messages, result, error]
      properties:
        id: {type: string}
        command: {type: string, description: What a user would type}
        state: {type: string, enum: [running, succeeded, failed]}
        started: {type: string}
        messages: {type: array, items: {type: string}, description: What the command has said so
          far}
        result: {description: Null until it has succeeded}
        error: {oneOf: [{$ref: "#/components/schemas/Error"}, {type: "null"}]}
    NewTenant:
      type: object
      additionalProperties: false
      required: [name]
      properties:
        name: {type: string}
    TenantChange:
      type: object
      additionalProperties: false
      properties:
        retention: {type: string, description: Such as 7d}
        weight: {type: integer, minimum: 1, maximum: 1000}
        max_iops: {type: [integer, "null"]}
        max_bandwidth: {type: [integer, "null"]}
        quota_bytes: {type: [integer, "null"]}
    Tenant:
      type: object
      additionalProperties: false
      required: [tenant, pg_major, branches, retention, retention_seconds, weight, max_iops,
                 max_bandwidth, quota_bytes, problem]
      properties:
        tenant: {type: string}
        pg_major: {type: integer}
        branches: {type: integer}
        retention: {type: string}
        retention_seconds: {type: integer}
        weight: {type: integer}
        max_iops: {type: [integer, "null"]}
        max_bandwidth: {type: [integer, "null"]}
        quota_bytes: {type: [integer, "null"]}
        problem: {type: [string, "null"]}
    NewBranch:
      type: object
      additionalProperties: false
      required: [name]
      properties:
        name: {type: string}
        from: {type: string, default: main, description: BRANCH or BRANCH@POINT}
        expires: {type: [string, "null"], description: Such as 2h}
        if_not_exists: {type: boolean, default: true, description: A branch of that name and origin
          only gets the new expiry}
        role: {type: string, description: For the URL}
        database: {type: string, description: For the URL}
    BranchChange:
      type: object
      additionalProperties: false
      properties:
        protected: {type: boolean}
        expires: {type: [string, "null"], description: Such as 2h from now. Null is never.}
    Branch:
      type: object
      additionalProperties: false
      required: [tenant, branch, parent, fork_lsn, created, expires, protected, masked, successor]
      properties:
        tenant: {type: string}
        branch: {type: string}
        parent: {type: [string, "null"]}
        fork_lsn: {type: [string, "null"]}
        created: {type: [string, "null"]}
        expires: {type: [string, "null"]}
        protected: {type: boolean}
        masked: {type: boolean}
        successor: {type: [string, "null"], description: The tenant that it has been upgraded to}
        url: {type: [string, "null"], description: Only when it is made. Null without a router.}
    ResetRequest:
      type: object
      additionalProperties: false
      properties:
        accept_new: {type: boolean, description: Its masking script suits the newer columns}
    RestoreRequest:
      type: object
      additionalProperties: false
      required: [to]
      properties:
        to: {type: string, description: A POINT}
    UrlRequest:
      type: object
      additionalProperties: false
      properties:
        at: {type: string, description: A POINT}
        role: {type: string}
        database: {type: string}
        new_password: {type: boolean}
    Url:
      type: object
      additionalProperties: false
      required: [url]
      properties:
        url: {type: string}
    Server:
      type: object
      additionalProperties: false
      required: [tenant, branch, past_lsn, pid, started, last_used, memory_bytes, log]
      properties:
        tenant: {type: string}
        branch: {type: string}
        past_lsn: {type: [string, "null"]}
        pid: {type: integer}
        started: {type: [string, "null"]}
        last_used: {type: [string, "null"]}
        memory_bytes: {type: integer}
        log: {type: [string, "null"]}
    Commit:
      type: object
      additionalProperties: false
      required: [time, lsn, xid, database, partial, tables, ddl]
      properties:
        time: {type: [string, "null"]}
        lsn: {type: string}
        xid: {type: integer}
        database: {type: [string, "null"]}
        partial: {type: boolean}
        tables: {type: array, items: {$ref: "#/components/schemas/TableChange"}}
        ddl: {type: array, items: {type: string}}
    TableChange:
      type: object
      additionalProperties: false
      required: [schema, table, inserted, updated, deleted, truncated, rewritten, dropped,
                 dropped_columns]
      properties:
        schema: {type: string}
        table: {type: string}
        inserted: {type: integer}
        updated: {type: integer}
        deleted: {type: integer}
        truncated: {type: boolean}
        rewritten: {type: boolean}
        dropped: {type: boolean}
        dropped_columns: {type: array, items: {type: string}}
    Chart:
      type: object
      additionalProperties: false
      required: [window_start, start, step_seconds, progress, tables, bars]
      properties:
        window_start: {type: [string, "null"]}
        start: {type: [string, "null"]}
        step_seconds: {type: integer}
        progress: {type: number}
        tables: {type: array, items: {type: string}}
        bars: {type: array, items: {$ref: "#/components/schemas/Bar"}}
    Bar:
      type: object
      additionalProperties: false
      required: [inserted, updated, deleted, ddl]
      properties:
        inserted: {type: integer}
        updated: {type: integer}
        deleted: {type: integer}
        ddl: {type: integer, description: Commits that changed definitions or truncated}
    DiffRequest:
      type: object
      additionalProperties: false
      required: [from, to]
      properties:
        from: {type: string, description: BRANCH or BRANCH@POINT}
        to: {type: string, description: BRANCH or BRANCH@POINT}
        database: {type: string}
        table: {type: string}
        schema: {type: boolean, description: Only definitions}
        sql: {type: boolean, description: A script that turns one into the other}
        rows: {type: integer, minimum: 0, maximum: 10000, default: 100, description: To list of each
          table}
    Diff:
      type: object
      additionalProperties: false
      required: [schema, tables]
      properties:
        rows: {type: array, items: {$ref: "#/components/schemas/RowChange"}}
        schema: {type: array, items: {$ref: "#/components/schemas/SchemaChange"}}
        tables: {type: array, items: {$ref: "#/components/schemas/TableCounts"}}
    RowChange:
      type: object
      additionalProperties: false
      required: [database, schema, table, change, before, after]
      properties:
        database: {type: string}
        schema: {type: string}
        table: {type: string}
        change: {type: string}
        before: {type: [object, "null"], additionalProperties: {type: [string, "null"]}}
        after: {type: [object, "null"], additionalProperties: {type: [string, "null"]}}
    SchemaChange:
      type: object
      additionalProperties: false
      required: [database, change, kind, object, details]
      properties:
        database: {type: string}
        change: {type: string}
        kind: {type: string}
        object: {type: string}
        details: {type: array, items: {type: string}}
    TableCounts:
      type: object
      additionalProperties: false
      required: [database, schema, table, added, changed, removed]
      properties:
        database: {type: string}
        schema: {type: string}
        table: {type: string}
        added: {type: integer}
        changed: {type: integer}
        removed: {type: integer}
    UndoRequest:
      type: object
      additionalProperties: false
      required: [xids]
      properties:
        xids: {type: array, items: {type: integer}, minItems: 1}
        table: {type: string}
        on_conflict: {type: string, enum: [stop, skip, overwrite]}
        apply: {type: boolean}
    Script:
      type: object
      additionalProperties: false
      required: [script, script_is_cut]
      properties:
        script: {type: string}
        script_is_cut: {type: boolean, description: It was over 256 kB. Do not run it.}
    NewToken:
      type: object
      additionalProperties: false
      properties:
        tenant: {type: string}
        branch: {type: string}
        note: {type: string}
        admin: {type: boolean}
    Token:
      type: object
      additionalProperties: false
      required: [id, admin, tenant, branch, created, note]
      properties:
        id: {type: string}
        admin: {type: boolean}
        tenant: {type: [string, "null"]}
        branch: {type: [string, "null"]}
        created: {type: [string, "null"]}
        note: {type: [string, "null"]}
        token: {type: string, description: Only when it is made}
    Session:
      type: object
      additionalProperties: false
      required: [token, admin, tenant, branch, has_router]
      properties:
        token: {type: [string, "null"], description: Its id. Null for the sidecar's own user.}
        admin: {type: boolean}
        tenant: {type: [string, "null"]}
        branch: {type: [string, "null"]}
        has_router: {type: boolean}
    Finding:
      type: object
      additionalProperties: false
      required: [check, status, detail, remedy]
      properties:
        check: {type: string}
        status: {type: string, enum: [ok, warning, failure]}
        detail: {type: string}
        remedy: {type: [string, "null"]}
    Activity:
      type: object
      additionalProperties: false
      required: [time, getpage_us, commit_us, cache_hits, cache_misses, wal_bytes, ingest_lag_bytes,
                 uploaded_bytes, upload_lag_seconds]
      properties:
        time: {type: string}
        getpage_us: {$ref: "#/components/schemas/Histogram"}
        commit_us: {$ref: "#/components/schemas/Histogram"}
        cache_hits: {type: integer}
        cache_misses: {type: integer}
        wal_bytes: {type: integer}
        ingest_lag_bytes: {type: integer}
        uploaded_bytes: {type: [integer, "null"], description: Of all tenants. For administrators.}
        upload_lag_seconds: {type: [number, "null"]}
    Histogram:
      type: object
      additionalProperties: false
      required: [counts, sum]
      properties:
        counts: {type: array, items: {type: integer}, description: Number n counts the values up to
          2^n that no earlier one does}
        sum: {type: integer}
    Status:
      type: object
      additionalProperties: false
      required: [version, pid, directory, io_uring, direct_io, io_fallbacks, loops, group, io,
                 bucket, router, servers, branches]
      properties:
        version: {type: string}
        pid: {type: integer}
        directory: {type: string}
        io_uring: {type: boolean}
        direct_io: {type: boolean}
        io_fallbacks: {type: array, items: {type: string}}
        loops: {type: integer}
        group: {oneOf: [{$ref: "#/components/schemas/Group"}, {type: "null"}]}
        io: {type: object, additionalProperties: {type: integer}}
        bucket: {oneOf: [{$ref: "#/components/schemas/Bucket"}, {type: "null"}]}
        router: {oneOf: [{$ref: "#/components/schemas/Router"}, {type: "null"}]}
        servers: {type: array, items: {$ref: "#/components/schemas/Server"}}
        branches: {type: array, items: {$ref: "#/components/schemas/BranchStatus"}}
    Group:
      type: object
      additionalProperties: false
      required: [self, etcd_problem, members, tenants]
      properties:
        self: {type: string}
        etcd_problem: {type: [string, "null"]}
        members:
          type: array
          items:
            type: object
            additionalProperties: false
            required: [name, address, up, draining, problem]
            properties:
              name: {type: string}
              address: {type: string}
              up: {type: boolean}
              draining: {type: boolean}
              problem: {type: [string, "null"]}
        tenants:
          type: array
          items:
            type: object
            additionalProperties: false
            required: [tenant, primary, term, in_sync, problem]
            properties:
              tenant: {type: string}
              primary: {type: [string, "null"]}
              term: {type: integer}
              in_sync: {type: array, items: {type: string}}
              problem: {type: [string, "null"]}
    Bucket:
      type: object
      additionalProperties: false
      required: [url, problem, encrypted, disk_bytes, disk_limit_bytes, uploaded_bytes,
                 downloaded_bytes, ranged_reads, evictions, tenants]
      properties:
        url: {type: string}
        problem: {type: [string, "null"]}
        encrypted: {type: boolean}
        disk_bytes: {type: integer}
        disk_limit_bytes: {type: [integer, "null"]}
        uploaded_bytes: {type: integer}
        downloaded_bytes: {type: integer}
        ranged_reads: {type: integer}
        evictions: {type: integer}
        tenants: {type: array, items: {type: string}}
    Router:
      type: object
      additionalProperties: false
      required: [address, unconfined]
      properties:
        address: {type: string}
        unconfined: {type: [string, "null"]}
    BranchStatus:
      type: object
      additionalProperties: false
      required: [tenant, branch, pg_major, epoch, primary_connected, writer, source, upload, url,
                 start_lsn, start_time, head_lsn, ingested_lsn, flushed_lsn, skeleton_lsn,
                 ingest_lag_bytes, logical_bytes, own_bytes, layers, layer_bytes, index_bytes,
                 wal_bytes, problem]
      properties:
        tenant: {type: string}
        branch: {type: string}
        pg_major: {type: integer}
        epoch: {type: integer}
        primary_connected: {type: boolean}
        writer: {type: string}
        source: {oneOf: [{$ref: "#/components/schemas/Source"}, {type: "null"}]}
        upload: {oneOf: [{$ref: "#/components/schemas/Upload"}, {type: "null"}]}
        url: {type: [string, "null"]}
        start_lsn: {type: string}
        start_time: {type: [string, "null"]}
        head_lsn: {type: string}
        ingested_lsn: {type: string}
        flushed_lsn: {type: string}
        skeleton_lsn: {type: string}
        ingest_lag_bytes: {type: integer}
        logical_bytes: {type: integer}
        own_bytes: {type: integer}
        layers: {type: integer}
        layer_bytes: {type: integer}
        index_bytes: {type: integer}
        wal_bytes: {type: integer}
        problem: {type: [string, "null"]}
    Source:
      type: object
      additionalProperties: false
      required: [address, slot, streaming, lag_bytes]
      properties:
        address: {type: [string, "null"]}
        slot: {type: string}
        streaming: {type: boolean}
        lag_bytes: {type: [integer, "null"]}
    Upload:
      type: object
      additionalProperties: false
      required: [lsn, lag_bytes, lag_seconds, generation, problem]
      properties:
        lsn: {type: [string, "null"]}
        lag_bytes: {type: [integer, "null"]}
        lag_seconds: {type: [number, "null"]}
        generation: {type: integer}
        problem: {type: [string, "null"]}
