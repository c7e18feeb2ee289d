mcp_servers:
  switchboard:
    command: /home/you/.cargo/bin/sb
    args: [stdio, --key-file, /home/you/.local/state/switchboard/clients/hermes/key]

hooks:
  pre_llm_call:
    - command: /home/you/.cargo/bin/sb check-in --new --key-file /home/you/.local/state/switchboard/clients/hermes/key
