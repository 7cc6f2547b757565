// Package kube tests steady under client-go, against a real kube-apiserver.
package kube
