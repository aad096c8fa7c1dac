version: "2"
linters:
  default: standard
  enable: [bodyclose, depguard, errorlint, gocritic, lll, misspell, nilerr, nolintlint, revive, rowserrcheck, sqlclosecheck, testifylint, unconvert, unparam]
  settings:
    depguard:
      rules:
        roles:
          files: ["**/flashsale/*.go", "**/ingest/*.go", "**/projector/*.go", "**/readapi/*.go", "**/repair/*.go"]
          deny:
            - { pkg: freshet/flashsale$, desc: roles meet only in the log and the store }
            - { pkg: freshet/ingest, desc: roles meet only in the log and the store }
            - { pkg: freshet/projector, desc: roles meet only in the log and the store }
            - { pkg: freshet/readapi, desc: roles meet only in the log and the store }
            - { pkg: freshet/repair, desc: roles meet only in the log and the store }
            - { pkg: github.com/redis/go-redis, desc: only the stores know key names and Lua }
    lll:
      line-length: 140
      tab-width: 4
    misspell:
      ignore-rules: [nmae] # a test's typing mistake
    nolintlint:
      require-explanation: true
    testifylint:
      disable: [require-error]
  exclusions:
    presets: [std-error-handling]
formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [freshet]
