#include <thrust/device_vector.h>
#include <thrust/reduce.h>
#include <thrust/scan.h>
#include <iostream>
#include <vector>

int main() {
    std::vector<int> host(5000);
    for (int i = 0; i < 5000; ++i) host[i] = i * 7919 % 1001;
    thrust::device_vector<int> values(host.begin(), host.end());
    std::cout << thrust::reduce(values.begin(), values.end()) << ' ';
    thrust::inclusive_scan(values.begin(), values.end(), values.begin());
    std::cout << values[2500] << std::endl;
}
