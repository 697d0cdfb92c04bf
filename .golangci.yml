version: "2"

run:
  tests: true
  build-tags: [integration]

linters:
  default: standard
  enable:
    - bodyclose
    - depguard
    - errorlint
    - gocritic
    - misspell
    - nolintlint
    - revive
    - unconvert
  settings:
    depguard: # The layers of docs/development/architecture.md. A package must not import one above it.
      rules:
        basics:
          list-mode: lax
          files: ["**/internal/{deepcopy,fault,keylock,poll,task,taskconfig,text,thermos}/**", "!**/unpack/**", "!$test"]
          deny: &project
            - pkg: github.com/kiruna-sdk/kiruna
              desc: imports run downward; see docs/development/architecture.md
          allow:
            - github.com/kiruna-sdk/kiruna/gen-go
            - github.com/kiruna-sdk/kiruna/internal/text
            - github.com/kiruna-sdk/kiruna/internal/thermos
        plumbing: # "task" allows taskconfig too.
          list-mode: lax
          files: ["**/internal/{availability,rpc}/**", "!$test"]
          deny: *project
          allow:
            - github.com/kiruna-sdk/kiruna/gen-go
            - github.com/kiruna-sdk/kiruna/internal/task
            - github.com/kiruna-sdk/kiruna/internal/text
        engines:
          list-mode: lax
          files: ["**/internal/{effect,leader,lease,monitor,rollout}/**", "!$test"]
          deny: *project
          allow:
            - github.com/kiruna-sdk/kiruna/gen-go
            - github.com/kiruna-sdk/kiruna/internal/availability
            - github.com/kiruna-sdk/kiruna/internal/effect
            - github.com/kiruna-sdk/kiruna/internal/lease
            - github.com/kiruna-sdk/kiruna/internal/poll
            - github.com/kiruna-sdk/kiruna/internal/rpc
            - github.com/kiruna-sdk/kiruna/internal/task
            - github.com/kiruna-sdk/kiruna/internal/text
        fake: # It shares no logic with the client, so that the two cannot agree on a mistake.
          list-mode: lax
          files: ["**/{auroratest,internal/sim}/**", "!$test"]
          deny: *project
          allow:
            - github.com/kiruna-sdk/kiruna/gen-go
            - github.com/kiruna-sdk/kiruna/internal/sim
        features: # The root cannot import these, since they import it.
          files: ["**/{drain,history,jobfile,observer,realis,recovery,scale,status,zklock,internal/joborder,internal/jobstate,internal/placement}/**", "!$test"]
          deny:
            - pkg: github.com/kiruna-sdk/kiruna/apply
            - pkg: github.com/kiruna-sdk/kiruna/aurorafile
            - pkg: github.com/kiruna-sdk/kiruna/canary
            - pkg: github.com/kiruna-sdk/kiruna/export
            - pkg: github.com/kiruna-sdk/kiruna/jobload
            - pkg: github.com/kiruna-sdk/kiruna/roll
        library:
          files: ["$all", "!**/{autoscaler,cmd,internal/cli}/**", "!$test"]
          deny:
            - pkg: github.com/kiruna-sdk/kiruna/internal/cli
    misspell:
      ignore-rules: [deployd]
    nolintlint:
      require-explanation: true
      require-specific: true
    revive:
      rules:
        - name: context-as-argument
          arguments:
            - allowTypesBefore: "*testing.T,*testing.B,testing.TB,*rapid.T"
        - name: error-naming
        - name: error-return
        - name: exported
          arguments: [disable-stuttering-check]
        - name: indent-error-flow
        - name: package-comments
        - name: receiver-naming
        - name: superfluous-else
        - name: unexported-return
  exclusions:
    presets: [std-error-handling]
    paths: [^gen-go/]

formatters:
  enable: [gofmt]
  exclusions:
    paths: [^gen-go/]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
