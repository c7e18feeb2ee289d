# The MCP servers that Switchboard runs and shares. After an edit, run `sb reload`.

# Files of KEY=value lines beside this one. Use their values below as ${KEY}.
env_files:
  - secrets.env

connections:
  # files:
  #   command: npx
  #   args: [-y, "@modelcontextprotocol/server-filesystem", "${userHome}/projects"]
