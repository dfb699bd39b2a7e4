version: "2"

linters:
  default: standard # errcheck, govet, ineffassign, staticcheck, unused
  enable:
    - bidichk
    - copyloopvar
    - durationcheck
    - errorlint
    - exhaustive
    - gocheckcompilerdirectives
    - gocritic
    - gocognit
    - intrange
    - makezero
    - misspell
    - modernize
    - nolintlint
    - predeclared
    - reassign
    - revive
    - unconvert
    - unparam
    - usestdlibvars
    - usetesting
    - wastedassign
  settings:
    errcheck:
      exclude-functions:
        - fmt.Fprint
        - fmt.Fprintf
        - fmt.Fprintln
    exhaustive:
      default-signifies-exhaustive: true
    gocognit:
      min-complexity: 35
    govet:
      enable:
        - nilness
        - unusedwrite
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    rules:
      # Close is deferred only where nothing was written; a writer checks it.
      - linters: [errcheck]
        source: ^\s*defer [\w.]+\.Close\(\)
      # A method that serves an interface is documented there.
      - linters: [revive]
        text: ^exported. exported method

formatters:
  enable:
    - gofmt
    - goimports
  settings:
    goimports:
      local-prefixes: [kaldiq]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
