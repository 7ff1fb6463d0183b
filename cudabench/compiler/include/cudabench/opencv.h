// The names of OpenCV's that kernels for images use. The rest of it is host code.
#pragma once
typedef unsigned char uchar;
typedef signed char schar;
#define CV_PI 3.1415926535897932384626433832795
