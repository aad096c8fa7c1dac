// Package shop is the example behind the demo, the docs, the tests and the benchmarks.
package shop

import _ "embed"

// Config is the shop's freshet.yaml.
//
//go:embed freshet.yaml
var Config string

// Schema creates the shop's tables.
//
//go:embed schema.sql
var Schema string
