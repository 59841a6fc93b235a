version: "2"

run:
  tests: true
  allow-serial-runners: true

linters:
  default: standard
  enable:
    - errorlint
    - misspell
    - revive
    - unconvert
  exclusions:
    presets:
      # Close, Remove and printing: where their errors matter, the code checks them.
      - std-error-handling

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
