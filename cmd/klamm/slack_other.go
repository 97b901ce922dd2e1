//go:build !linux

package main

func relaxTimers() {}
