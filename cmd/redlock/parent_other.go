//go:build unix && !linux

package main

import "syscall"

// bindToParent has nothing to ask of this kernel: the watchdog alone notices that redlock has died.
func bindToParent(*syscall.SysProcAttr) error { return nil }
