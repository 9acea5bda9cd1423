package main

// The protocol of harness/src/http.rs on bare sockets: net/http would do far more than the others.

import (
	"context"
	"fmt"
	"net"
)

const blankLine = '\r'<<24 | '\n'<<16 | '\r'<<8 | '\n'

var response = []byte("HTTP/1.1 200 OK\r\nContent-Length: 13\r\n\r\nHello, world!")

func serve(address string) error {
	// Keep-alive probes would cost system calls for each connection, and no other server has them.
	config := net.ListenConfig{KeepAlive: -1}
	listener, err := config.Listen(context.Background(), "tcp", address)
	if err != nil {
		return err
	}
	fmt.Println("listening on", listener.Addr())
	for {
		connection, err := listener.Accept()
		if err != nil {
			return err
		}
		go converse(connection)
	}
}

func converse(connection net.Conn) {
	defer connection.Close()
	buffer := make([]byte, 1024)
	var lastFour uint32
	for {
		length, err := connection.Read(buffer)
		if err != nil {
			return
		}
		for _, b := range buffer[:length] {
			if lastFour = lastFour<<8 | uint32(b); lastFour != blankLine {
				continue
			}
			if _, err := connection.Write(response); err != nil {
				return
			}
		}
	}
}
