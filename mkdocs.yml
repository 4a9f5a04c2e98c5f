# For Zensical, which `make docs` runs.
site_name: checkrein
use_directory_urls: false

theme:
  font: false # which would come from another host
  features: [content.code.copy, navigation.sections, search.highlight]
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default }
    - { media: "(prefers-color-scheme: dark)", scheme: slate }

markdown_extensions:
  - pymdownx.superfences
  - toc: { permalink: true, toc_depth: 3 }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [actors, adapters]
          options:
            docstring_options: { warnings: false } # `Args` may name the keys of `**options`
            docstring_section_style: list # a table would call those keys required
            extensions: [dataclasses, docs/reference/public_only.py]
            filters: public
            heading_level: 3
            inherited_members: true
            members_order: [__all__, source]
            merge_init_into_class: true
            overloads_only: true
            separate_signature: true
            show_bases: false
            show_if_no_docstring: true
            show_root_toc_entry: false
            show_signature_annotations: true
            show_source: false

nav:
  - Overview: index.md
  - Learn: [tutorial.md, how-to.md, examples.md, support-chat.md]
  - Build:
      - runs.md
      - tools.md
      - budgets.md
      - hooks.md
      - conversations.md
      - waits.md
      - subagents.md
      - tenants.md
      - testing.md
  - Connect:
      - models.md
      - providers.md
      - credentials.md
      - rate-limits.md
      - mcp.md
      - mcp-server.md
      - frameworks.md
      - chat.md
      - ag-ui.md
      - ai-sdk.md
  - Operate:
      - controls.md
      - service.md
      - console.md
      - approving.md
      - cli.md
      - stores.md
      - ledger.md
      - erasure.md
      - telemetry.md
      - deployment.md
      - temporal.md
      - load.md
      - upgrading.md
  - Look up: [guarantees.md, limits.md, performance.md, glossary.md]
  - API:
      - reference.md
      - reference/core.md
      - reference/policy.md
      - reference/events.md
      - reference/models.md
      - reference/stores.md
      - reference/testing.md
      - reference/serving.md
  - Contribute: [architecture.md, simulator.md]
