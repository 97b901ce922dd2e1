// Package packaging tests what is shipped: archives, an install from a clone, the
// sample settings and compose.yaml.
package packaging
