# yaml-language-server: $schema=../schemas/directory.schema.json
#
# Where the entries of `lookup` come from. Paths are relative to this file, and ${NAME} comes
# from the env files of connections.yaml. Try it with `sb directory refresh`.
sources:
  # A CSV file with a header, or a JSON array.
  - name: customers
    type: file
    path: customers.csv
    kind: customer # for rows that do not give one
    map: { ref: Customer number, title: Name, keys: Email }

  # Markdown: one entry for each "## " section.
  - type: guide
    path: guide.md

  # A program that prints a JSON array. It gets only the secrets that are named here.
  - name: stock
    type: command
    command: [./export-stock, --json]
    env: { WAREHOUSE_URL: "${WAREHOUSE_URL}" }
    timeout: 2m

  # The people and channels of a workspace.
  - type: slack
    token: ${SLACK_TOKEN}
