# The agent's container. Add the tools that your project needs.
FROM node:24-trixie-slim
# Or, for version 2: @opencode/cli@2.2.5
ARG PACKAGE=opencode-ai@1.19.5
RUN apt-get update \
  && apt-get install -y --no-install-recommends ca-certificates curl git ripgrep \
  && rm -rf /var/lib/apt/lists/* \
  && npm install --global "$PACKAGE"
USER node
WORKDIR /workspace
ENTRYPOINT ["opencode"]
