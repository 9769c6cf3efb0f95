# The agent can read the workspace and reach a model, and nothing else:
#   docker compose -f compose.yaml -f compose.read-only.yaml run --rm opencode
services:
  zdrgate:
    environment:
      ZDRGATE_TOOLS__PROFILE: read-only # this closes the egress proxy too
  opencode:
    environment:
      OPENCODE_PURE: "1"
      OPENCODE_DISABLE_PROJECT_CONFIG: "1"
      OPENCODE_DISABLE_MODELS_FETCH: "1"
    volumes: ["${WORKSPACE:-./workspace}:/workspace:ro"]
