"""Traffic over ib0 whose every byte is checked.

serve ADDRESS    echoes TCP and UDP; ADDRESS may be a broadcast address or a group
compare ADDRESS  sends both, and fails unless the same comes back
call ADDRESS     repeats a broadcast or multicast until it is echoed
"""

import ipaddress
import random
import socket
import struct
import sys
import threading

PORT = 7
PATIENCE = 30


def datagram_socket(address: str) -> socket.socket:
    made = socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET, socket.SOCK_DGRAM)
    made.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"ib0")
    made.setsockopt(socket.SOL_SOCKET, socket.SO_BROADCAST, 1)
    return made


def echo_stream(listener: socket.socket) -> None:
    stream = listener.accept()[0]
    while data := stream.recv(1 << 20):
        stream.sendall(data)


def serve(address: str) -> None:
    datagrams = datagram_socket(address)
    datagrams.bind(("", PORT))
    group = ipaddress.ip_address(address)
    index = struct.pack("I", socket.if_nametoindex("ib0"))
    if group.is_multicast and group.version == 4:
        request = group.packed + bytes(4) + index
        datagrams.setsockopt(socket.IPPROTO_IP, socket.IP_ADD_MEMBERSHIP, request)
    elif group.is_multicast:
        datagrams.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_JOIN_GROUP, group.packed + index)
    listener = socket.create_server(("", PORT), family=socket.AF_INET6, dualstack_ipv6=True)
    threading.Thread(target=echo_stream, args=[listener], daemon=True).start()
    print("ready", flush=True)
    while True:
        datagrams.sendto(*datagrams.recvfrom(1 << 16))


def compare(address: str) -> None:
    data = random.Random(1).randbytes(8 << 20)
    stream = socket.create_connection((address, PORT), PATIENCE)
    threading.Thread(target=stream.sendall, args=[data], daemon=True).start()
    if stream.makefile("rb").read(len(data)) != data:
        sys.exit("the stream came back changed")
    datagrams = datagram_socket(address)
    datagrams.settimeout(PATIENCE)
    for size in (0, 1, 1001, 1996, 2016, 2017, 30001):
        datagrams.sendto(data[:size], (address, PORT))
        if datagrams.recv(1 << 16) != data[:size]:
            sys.exit(f"a datagram of {size} bytes came back changed")


def call(address: str) -> None:
    datagrams = datagram_socket(address)
    datagrams.settimeout(0.05)
    for _ in range(20 * PATIENCE):
        datagrams.sendto(b"anyone?", (address, PORT))
        try:
            if datagrams.recv(100) == b"anyone?":
                return
        except TimeoutError:
            continue
    sys.exit("nobody answers")


if __name__ == "__main__":
    {"serve": serve, "compare": compare, "call": call}[sys.argv[1]](sys.argv[2])
