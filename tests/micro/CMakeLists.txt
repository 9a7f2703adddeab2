# Each microbenchmark once, bar the two largest inputs. Any verb that fails ends the program.
uhca_add_test(NAME micro COMMAND uhca-micro --benchmark_min_time=0
                                 "--benchmark_filter=-bytes:4294967296|live:10000")
