# The agent's container. Add the tools that your project needs.
FROM node:22-bookworm-slim
RUN apt-get update \
  && apt-get install -y --no-install-recommends ca-certificates curl git ripgrep \
  && rm -rf /var/lib/apt/lists/* \
  && npm install --global opencode-ai@1.19.5
USER node
WORKDIR /workspace
ENTRYPOINT ["opencode"]
