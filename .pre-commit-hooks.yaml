- id: ggufkit-check
  name: ggufkit check
  description: Check that GGUF models are sound. The first run builds ggufkit.
  entry: ggufkit check
  language: python
  files: '(?i)\.gguf$'
  require_serial: true
- id: ggufkit-check-system
  name: ggufkit check
  description: The same, with the ggufkit that is on the path.
  entry: ggufkit check
  language: system
  files: '(?i)\.gguf$'
  require_serial: true
