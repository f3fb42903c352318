version: v2
lint:
  use: [STANDARD]
breaking:
  use: [FILE]
  # Only Epitaph's own agents speak this. A field may go, and its number stays reserved.
  ignore_only:
    FIELD_NO_DELETE: [epitaph/v1/agent.proto]
    MESSAGE_NO_DELETE: [epitaph/v1/agent.proto]
