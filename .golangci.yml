version: "2"

linters:
  default: standard
  enable:
    - asciicheck
    - bidichk
    - bodyclose
    - copyloopvar
    - durationcheck
    - errname
    - errorlint
    - gocritic
    - gosec
    - intrange
    - misspell
    - modernize
    - nolintlint
    - revive
    - sqlclosecheck
    - unconvert
    - usestdlibvars
    - wastedassign
  settings:
    gosec:
      excludes:
        - G115 # flags every narrowing conversion, however bounded
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    presets:
      - std-error-handling
    rules:
      # Tests and benchmarks hold made-up secrets, start programs and read files by design.
      - path: _test\.go$|^internal/testbed/|^bench/
        linters:
          - gosec

formatters:
  enable:
    - gofumpt
    - goimports
  settings:
    goimports:
      local-prefixes:
        - github.com/cnpj-ratelimit/caddy-cnpj-ratelimit

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
